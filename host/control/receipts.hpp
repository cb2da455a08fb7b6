#pragma once

#include <sandmoat/store.hpp>

namespace sandmoat::host {

struct ControlParts;

/// The part of the store in which a front end notes the requests that must be carried out only once.
class Receipts {
 public:
  explicit Receipts(ControlParts& parts) : parts_(parts) {}

  /// Empty if there is none. It may have expired.
  [[nodiscard]] std::optional<Receipt> find(const std::string& id) const;
  /// Writes it, or without a document deletes it, if its stored document is still `expected`.
  [[nodiscard]] bool swap(const Receipt& receipt, const std::string& expected) const;

  /// A name for the project that no earlier project had, so that receipts do not pass from one to the next.
  [[nodiscard]] std::string scope_of(const std::string& project) const;
  [[nodiscard]] const std::string& this_host() const;
  [[nodiscard]] bool is_another_living_host(const std::string& host) const;

 private:
  ControlParts& parts_;
};

}  // namespace sandmoat::host
