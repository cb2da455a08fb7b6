#include "cli/terminal.hpp"

#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>

#include <algorithm>
#include <atomic>
#include <csignal>

#include "host/input/quantity.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host::cli {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view clear_line = "\r\x1b[K";

std::atomic<bool> pressed_ctrl_c = false;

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

Signals::Signals(const std::vector<int>& numbers, Handler handler) : handler_(std::move(handler)) {
  sigset_t set{};
  ::sigemptyset(&set);
  for (const int number : numbers) ::sigaddset(&set, number);
  ::pthread_sigmask(SIG_BLOCK, &set, nullptr);
  signals_.reset(checked(::signalfd(-1, &set, SFD_CLOEXEC), "signalfd"));
  thread_ = std::jthread([this](const std::stop_token& stop) {
    const Fd wake(::eventfd(0, EFD_CLOEXEC));
    const std::stop_callback on_stop(stop, [&] { ::eventfd_write(wake.get(), 1); });
    std::array<pollfd, 2> events{pollfd{.fd = signals_.get(), .events = POLLIN},
                                 pollfd{.fd = wake.get(), .events = POLLIN}};
    while (!stop.stop_requested()) {
      signalfd_siginfo info{};
      if (::poll(events.data(), events.size(), -1) <= 0 || events[0].revents == 0) continue;
      if (::read(signals_.get(), &info, sizeof info) != sizeof info) continue;
      if (info.ssi_signo == SIGINT && info.ssi_code == SI_KERNEL) pressed_ctrl_c = true;
      const std::scoped_lock lock(mutex_);
      handler_(static_cast<int>(info.ssi_signo));
    }
  });
}

Signals::Handler Signals::exchange(Handler handler) {
  const std::scoped_lock lock(mutex_);
  return std::exchange(handler_, std::move(handler));
}

void pass_on_ctrl_c(int status) {
  if (!pressed_ctrl_c || status != 128 + SIGINT) return;
  sigset_t none{};
  ::sigemptyset(&none);
  ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
  static_cast<void>(std::raise(SIGINT));
}

Progress::Progress(std::string activity) : activity_(std::move(activity)) {
  if (::isatty(STDERR_FILENO) == 1) thread_ = std::jthread([this](const std::stop_token& stop) { show(stop); });
}

Progress::~Progress() {
  thread_ = {};
  if (shown_) write_all(STDERR_FILENO, clear_line);
}

void Progress::add(std::uint64_t bytes, std::uint64_t files) {
  const std::scoped_lock lock(mutex_);
  bytes_ += bytes;
  files_ += files;
}

void Progress::show(const std::stop_token& stop) {
  const auto began = std::chrono::steady_clock::now();
  std::condition_variable_any never;
  std::unique_lock lock(mutex_);
  while (!never.wait_for(lock, stop, 300ms, [&] { return stop.stop_requested(); })) {
    const auto taken = std::chrono::floor<std::chrono::seconds>(std::chrono::steady_clock::now() - began);
    std::string line = "sandmoat: " + printable(activity_) + ", " + format_duration(taken);
    if (files_ > 0) {
      line += ", " + std::to_string(files_) + (files_ == 1 ? " file, " : " files, ") +
              format_size(static_cast<std::int64_t>(bytes_));
    }
    // A line that wraps could not be written over.
    line = line.substr(0, static_cast<std::size_t>(terminal_size().columns) - 1);
    write_all(STDERR_FILENO, std::string(clear_line) + line.substr(0, line.size() - unfinished_utf8(line)));
    shown_ = true;
  }
}

RawMode::RawMode() {
  termios modes{};
  if (::tcgetattr(STDIN_FILENO, &modes) < 0) return;
  before_ = modes;
  ::cfmakeraw(&modes);
  ::tcsetattr(STDIN_FILENO, TCSADRAIN, &modes);
}

RawMode::~RawMode() {
  if (before_) ::tcsetattr(STDIN_FILENO, TCSADRAIN, &*before_);
}

TerminalSize terminal_size() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    winsize size{};
    if (::ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_row > 0 && size.ws_col > 0) return {size.ws_row, size.ws_col};
  }
  return {};
}

}  // namespace sandmoat::host::cli
