#pragma once

#include <atomic>
#include <functional>
#include <stop_token>

#include <sandmoat/error.hpp>
#include <sandmoat/types.hpp>

namespace sandmoat::host::cli {

/// A proxy in front of the server answered in its place, with 429, 502, 503 or 504.
class ProxyError : public Error {
 public:
  ProxyError(const std::string& message, Duration pause) : Error(code::unavailable, message), retry_after(pause) {}
  Duration retry_after;
};

/// How long a step is tried.
enum class Effort : std::uint8_t {
  brief,  ///< A few seconds, for what a person is waiting on, such as Ctrl-C.
  usual,
  /// For a call that waits. A proxy may cut it for being quiet any number of times, so long as the server is there.
  waiting,
};

/// Repeats the steps of a command that fail because of the connection to a server, or because that is busy.
class Retries {
 public:
  /// `is_reachable` asks whether the server answers at all.
  explicit Retries(std::function<bool(const std::stop_token&)> is_reachable) : is_reachable_(std::move(is_reachable)) {}

  /// `step` must be safe to repeat, wherever it broke off. Throws its last error.
  void run(const std::function<void()>& step, const std::stop_token& stop, Effort effort);
  /// The server has answered a call.
  void note_success() { contact_ = Contact::made; }

 private:
  enum class Contact : std::uint8_t {
    none_yet,  ///< The address may be wrong, and nothing is at stake, so a failure is reported soon.
    made,
    lost,  ///< One step has waited in vain, so those that clean up after it do not wait again.
  };
  [[nodiscard]] Duration time_allowed(const Error& error, Effort effort) const;

  std::function<bool(const std::stop_token&)> is_reachable_;
  std::atomic<Contact> contact_ = Contact::none_yet;
};

}  // namespace sandmoat::host::cli
