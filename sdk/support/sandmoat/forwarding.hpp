#pragma once

#include <memory>
#include <type_traits>

#include <sandmoat/plugin.hpp>

/// A wrapper derives from the forwarding class of its kind, such as `ForwardingStore`, and overrides what it changes.
/// Every other call goes to the inner plugin, including those that a later SDK adds.
namespace sandmoat {

/// What the forwarding classes of all kinds share.
template <class Kind>
class ForwardingPlugin : public Kind {
 public:
  explicit ForwardingPlugin(std::unique_ptr<Kind> inner) : inner_(std::move(inner)) {}

  Interface* query(std::string_view name) override { return inner_->query(name); }

 protected:
  /// It is destroyed after the members of the derived class. If its threads call one of those, reset it sooner.
  std::unique_ptr<Kind> inner_;
};

/// A `Descriptor::wrap` for a class that is constructed from the host, its settings and a `std::unique_ptr<Kind>`.
template <class Kind, class Implementation>
std::unique_ptr<Plugin> construct_wrapper(Host& host, const Settings& settings, std::unique_ptr<Plugin> inner) {
  if (dynamic_cast<Kind*>(inner.get()) == nullptr) {
    throw Error(code::invalid, std::string("what it wraps is not a ") + Kind::kind);
  }
  return std::make_unique<Implementation>(host, settings, std::unique_ptr<Kind>(static_cast<Kind*>(inner.release())));
}

}  // namespace sandmoat
