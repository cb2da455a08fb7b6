#include "cli/terminal.hpp"

#include <sys/ioctl.h>

#include <algorithm>
#include <atomic>
#include <csignal>

#include "cli/text.hpp"

namespace sandmoat::cli {
namespace {

constexpr std::size_t max_line = 2 * MiB;
constexpr int poll_timeout_ms = 200;

std::atomic<int> dismissals = 0;

std::size_t width_of(std::string_view text) {
  return static_cast<std::size_t>(
      std::ranges::count_if(text, [](char c) { return (static_cast<unsigned char>(c) & 0xc0U) != 0x80U; }));
}

}  // namespace

void print(std::string_view text) {
  const int failure = write_all(STDOUT_FILENO, printable(text, true));
  if (failure == EPIPE) ::_exit(128 + SIGPIPE);
  if (failure != 0) throw file_error("cannot write to stdout", failure);
}

void say(std::string_view message) {
  // Further lines are indented, so that a name with a line feed in it cannot forge a message.
  std::vector<std::string> lines = split(message, '\n');
  for (std::string& line : lines) line = printable(line);
  write_all(STDERR_FILENO, "sandmoat: " + join(lines, "\n  ") + "\n");
}

void print_table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(printable(row[i])));
  }
  std::string text;
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string cell = printable(row[i]);
      text += cell + std::string(widths[i] + 2 - width_of(cell), ' ');
    }
    text.resize(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  print(text);
}

std::string read_prompt(const std::string& argument) {
  if (argument != "-") return argument;
  auto text = read_file("/dev/stdin", max_line);
  if (!text) checked(-1, "cannot read the prompt from stdin");
  return text.value_or("");
}

std::recursive_mutex& terminal_mutex() {
  static std::recursive_mutex mutex;
  return mutex;
}

std::unique_lock<std::recursive_mutex> await_input(int fd, int timeout_ms) {
  pollfd input{.fd = fd, .events = POLLIN};
  if (::poll(&input, 1, timeout_ms) <= 0) return {};
  std::unique_lock lock(terminal_mutex());
  if (::poll(&input, 1, 0) <= 0) lock.unlock();
  return lock;
}

void dismiss_question() { ++dismissals; }
int questions_dismissed() { return dismissals; }

std::optional<std::string> read_line(const std::function<bool()>& give_up, int fd) {
  std::string line;
  while (line.size() < max_line) {
    const auto no_other_reader = await_input(fd, poll_timeout_ms);
    if (!no_other_reader) {
      if (give_up()) return std::nullopt;
      continue;
    }
    // One byte at a time, so that nothing which follows is taken from the next reader.
    char byte = 0;
    // NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): there is input, so this does not block.
    if (::read(fd, &byte, 1) != 1) return line.empty() ? std::nullopt : std::optional(line);
    if (byte == '\n') break;
    line += byte;
  }
  return line;
}

RawMode::RawMode() {
  const std::scoped_lock no_question(terminal_mutex());
  termios modes{};
  if (::tcgetattr(STDIN_FILENO, &modes) < 0) return;
  before_ = modes;
  ::cfmakeraw(&modes);
  ::tcsetattr(STDIN_FILENO, TCSADRAIN, &modes);
}

RawMode::~RawMode() {
  // A question puts back the modes that it found, so it must be over first.
  std::unique_lock no_question(terminal_mutex(), std::defer_lock);
  while (!no_question.try_lock()) {
    dismiss_question();
    ::usleep(1000);
  }
  if (before_) ::tcsetattr(STDIN_FILENO, TCSADRAIN, &*before_);
}

TerminalSize terminal_size() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    winsize size{};
    if (::ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_row > 0 && size.ws_col > 0) return {size.ws_row, size.ws_col};
  }
  return {};
}

}  // namespace sandmoat::cli
