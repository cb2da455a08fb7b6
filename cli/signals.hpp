#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/types.hpp>

namespace sandmoat::cli {

/// Takes signals on a thread of its own. Make it before any other thread, as they inherit its mask.
class Signals : public Interface {
 public:
  using Handler = std::function<void(int number)>;
  Signals(const std::vector<int>& numbers, Handler handler);

  /// Once this returns, the handler before it is not running and never runs again. Returns that handler.
  Handler exchange(Handler handler);
  Handler handler();

 private:
  std::mutex mutex_;
  Handler handler_;
  Fd signals_;
  std::jthread thread_;
};

/// If the person pressed Ctrl-C and `status` says that it ended the command, dies of SIGINT. A shell stops a loop
/// only for that, and not for an exit status.
void pass_on_ctrl_c(int status);

/// Catches the signals that would end this program, so that it can end its run first. Make it before the `Client`,
/// whose threads must inherit its signal mask.
class Interruption {
 public:
  Interruption();

  /// Fires at the first signal that was not passed on to a process in the sandbox.
  [[nodiscard]] std::stop_token token() const { return stop_.get_token(); }
  /// 128 plus that signal's number, if there was one.
  [[nodiscard]] std::optional<int> status() const { return number_ == 0 ? std::nullopt : std::optional(128 + number_); }
  Signals& signals() { return signals_; }

 private:
  std::atomic<int> number_ = 0;
  std::stop_source stop_;
  Signals signals_;
};

/// Does `work`, and returns 0. If a signal stopped the work, returns that signal's status in place of its error.
int run_interruptible(const Interruption& interruption, const std::function<void()>& work);

/// Does `close` when it is destroyed, or just before a repeated signal ends the program without unwinding.
class ExitGuard : public Interface {
 public:
  ExitGuard(Interruption& interruption, std::function<void()> close);
  ~ExitGuard() override;

 private:
  Interruption& interruption_;
  std::function<void()> close_;
  std::once_flag closed_;
  Signals::Handler next_;
};

}  // namespace sandmoat::cli
