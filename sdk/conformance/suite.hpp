#pragma once

#include <functional>
#include <memory>
#include <string>

#include <sandmoat/guest.hpp>
#include <sandmoat/runtime.hpp>

/// The promises of each kind of plugin, as tests. They know the SDK alone, and `sandmoat plugins check` runs them.
namespace sandmoat::conformance {

struct Visit {
  std::unique_ptr<Guest> guest;
  Environment env;  ///< What the sandbox's processes have.
};

/// What a suite needs from the host.
class Examiner : public Interface {
 public:
  /// Runs `test`, which throws if the promise is broken, and reports the outcome. False if it was broken.
  virtual bool promise(const std::string& text, const std::function<void()>& test) = 0;
  /// Its state folder is a new one, which is thrown away afterwards.
  virtual Host& host() = 0;
  /// Has `Host::matcher` give `matcher` from now on. It must outlive the plugins that use it.
  virtual void set_matcher(const Matcher& matcher) = 0;
  [[nodiscard]] virtual const Descriptor& descriptor() const = 0;
  /// A new instance of the plugin that is being checked.
  virtual std::unique_ptr<Plugin> create() = 0;
  /// A new instance of the configured runtime, or of the plugin if that is one.
  virtual std::unique_ptr<Runtime> runtime() = 0;
  /// The default template's image and placement, and the files and trust that every sandbox has.
  virtual SandboxSpec blank_spec() = 0;
  /// Connects to a new sandbox's guest and sets it up, as for a run. `runtime` must outlive the result.
  virtual Visit visit(Runtime& runtime, const Sandbox& sandbox) = 0;
};

struct Module {
  static constexpr const char* file = "conformance.so";
  static constexpr const char* symbol = "sandmoat_conformance";

  const char* version;
  void (*examine)(Examiner& examiner);
};

void examine_runtime(Examiner& examiner);
void examine_store(Examiner& examiner);
void examine_epoch_store(Examiner& examiner);
void examine_egress(Examiner& examiner);
void examine_harness(Examiner& examiner);
void examine_service(Examiner& examiner);

}  // namespace sandmoat::conformance
