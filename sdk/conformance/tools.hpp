#pragma once

#include <chrono>
#include <functional>
#include <string>

#include "suite.hpp"

namespace sandmoat::conformance {

using namespace std::chrono_literals;

/// How long a promise to act "promptly" may take. It is generous, as the machine may be busy.
inline constexpr Duration prompt_limit = 30s;
inline constexpr int crowd = 8;

/// Breaks the promise, with `otherwise` as the cause.
void require(bool holds, const std::string& otherwise);
/// The value, which the promise needs to be there.
template <class T>
T present(std::optional<T> value, const std::string& what) {
  if (!value) throw std::runtime_error(what + " is missing");
  return std::move(*value);
}
/// The code of the `Error` that `action` throws, or empty if it throws none.
std::string failure_of(const std::function<void()>& action);
/// Whether `check` comes to hold within `limit`.
bool eventually(const std::function<bool()>& check, Duration limit = prompt_limit);
/// Calls `work` with each number below `count`, all at once, and returns how many said true. Passes on a failure.
int at_once(int count, const std::function<bool(int)>& work);
/// `prefix` and some random digits, as a DNS label.
std::string unique(const std::string& prefix);
bool can(const Descriptor& plugin, std::string_view capability);

template <class Kind>
std::unique_ptr<Kind> make(Examiner& examiner) {
  auto plugin = examiner.create();
  require(dynamic_cast<Kind*>(plugin.get()) != nullptr, std::string("its factory did not make a ") + Kind::kind);
  return std::unique_ptr<Kind>(static_cast<Kind*>(plugin.release()));
}

/// A TCP socket on a free port of 127.0.0.1.
struct Listener {
  Listener();
  /// Both ends of a new connection.
  [[nodiscard]] std::pair<Fd, Fd> connection() const;
  Fd socket;
  std::uint16_t port = 0;
};

}  // namespace sandmoat::conformance
