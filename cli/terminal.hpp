#pragma once

#include <termios.h>

#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/types.hpp>

/// This program's own stdin, stdout and stderr.
namespace sandmoat::cli {

/// Writes text or JSON to stdout, with anything that could drive a terminal escaped. Throws if that fails, and dies as
/// other programs do if its reader has gone.
void print(std::string_view text);
/// Writes "sandmoat: `message`" to stderr, with anything that could drive a terminal made harmless.
void say(std::string_view message);
/// Prints rows in columns that line up.
void print_table(const std::vector<std::vector<std::string>>& rows);

/// The prompt that an argument stands for: itself, or with `-` what is on stdin.
std::string read_prompt(const std::string& argument);
/// A line from stdin, without its line feed. Returns nothing at the end of the input, or once `give_up` is true.
std::optional<std::string> read_line(const std::function<bool()>& give_up, int fd = STDIN_FILENO);

/// Held for as long as a person is being asked something, and briefly for each piece that is copied between the
/// terminal and a sandbox. So no answer goes to the sandbox, and no output from it can change what the question says.
std::recursive_mutex& terminal_mutex();
/// Waits up to `timeout_ms`, or with -1 until a signal, for input that is no answer to another thread's question. If
/// there is some, the result holds `terminal_mutex`.
std::unique_lock<std::recursive_mutex> await_input(int fd, int timeout_ms);
/// Has the question about a host that is on the terminal, if any, taken as denied. Each call raises
/// `questions_dismissed`.
void dismiss_question();
int questions_dismissed();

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

}  // namespace sandmoat::cli
