#pragma once

#include <atomic>
#include <functional>
#include <stop_token>

#include <sandmoat/error.hpp>
#include <sandmoat/types.hpp>

namespace sandmoat::cli {

/// A proxy in front of the server answered in its place, with 429, 502, 503 or 504.
class ProxyError : public Error {
 public:
  ProxyError(const std::string& message, Duration pause) : Error(code::unavailable, message), retry_after(pause) {}
  Duration retry_after;
};

/// How long a step is tried.
enum class RetryPolicy : std::uint8_t {
  brief,  ///< A few seconds, for what a person is waiting on, such as Ctrl-C.
  usual,
  /// For a call that waits for something. A proxy may cut it for being idle, and it is repeated while the server
  /// answers.
  waiting,
};

/// Repeats the steps of a command that fail because of the connection to a server, or because that is busy.
class Retries {
 public:
  /// `is_reachable` asks whether the server answers at all.
  explicit Retries(std::function<bool(const std::stop_token&)> is_reachable) : is_reachable_(std::move(is_reachable)) {}

  /// `step` must be safe to repeat, wherever it broke off. Throws its last error.
  void run(const std::function<void()>& step, const std::stop_token& stop, RetryPolicy policy);
  /// The server has answered a call.
  void note_success() { contact_ = Contact::made; }

 private:
  enum class Contact : std::uint8_t {
    none_yet,  ///< The address may be wrong, and nothing is at stake, so a failure is reported soon.
    made,
    lost,  ///< A step has used up its retries, so the steps that clean up after it fail at once.
  };
  [[nodiscard]] Duration time_allowed(const Error& error, RetryPolicy policy) const;

  std::function<bool(const std::stop_token&)> is_reachable_;
  std::atomic<Contact> contact_ = Contact::none_yet;
};

}  // namespace sandmoat::cli
