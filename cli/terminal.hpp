#pragma once

#include <termios.h>

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/types.hpp>

namespace sandmoat::host::cli {

/// Writes text or JSON to stdout, with anything that could drive a terminal escaped. Throws if that fails, and dies as
/// other programs do if its reader has gone.
void print(std::string_view text);
/// Writes "sandmoat: `message`" to stderr, with anything that could drive a terminal made harmless.
void say(std::string_view message);
/// Prints rows in columns that line up.
void print_table(const std::vector<std::vector<std::string>>& rows);

/// Takes signals on a thread of its own. Make it before any other thread, as they inherit its mask.
class Signals : public Interface {
 public:
  using Handler = std::function<void(int number)>;
  Signals(const std::vector<int>& numbers, Handler handler);

  /// Once this returns, the handler before it is not running and never runs again. Returns that handler.
  Handler exchange(Handler handler);

 private:
  std::mutex mutex_;
  Handler handler_;
  Fd signals_;
  std::jthread thread_;
};

/// If the person pressed Ctrl-C and `status` says that it ended the command, dies of SIGINT. A shell stops a loop
/// only for that, and not for an exit status.
void pass_on_ctrl_c(int status);

/// A line on stderr that shows how long work is going. It appears only on a terminal, and only after a moment.
class Progress : public Interface {
 public:
  explicit Progress(std::string activity);
  ~Progress() override;

  void add(std::uint64_t bytes, std::uint64_t files);

 private:
  void show(const std::stop_token& stop);

  std::string activity_;
  std::mutex mutex_;
  std::uint64_t bytes_ = 0;
  std::uint64_t files_ = 0;
  bool shown_ = false;
  std::jthread thread_;
};

/// Passes every key through while it lives, if stdin is a terminal.
class RawMode : public Interface {
 public:
  RawMode();
  ~RawMode() override;

 private:
  std::optional<termios> before_;
};

struct TerminalSize {
  int rows = 24;
  int columns = 80;
};
TerminalSize terminal_size();

}  // namespace sandmoat::host::cli
