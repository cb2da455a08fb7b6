#include "guest/commands/keeper.hpp"

#include <pty.h>
#include <sys/wait.h>

#include <csignal>
#include <list>
#include <sstream>

#include <sandmoat/http_helpers.hpp>

#include "guest/commands/screen.hpp"
#include "protocol/wire/printable.hpp"

namespace sandmoat::guest::commands {
namespace {

using std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr auto quiet = 300ms;
constexpr std::size_t max_input = 1 * MiB;

struct Client {
  Fd socket;
  bool waiting = false;
  bool typed = false;
  std::string until;
  std::string recent_output;  // The end of the output so far, in which `until` may have begun.
  std::size_t awaited = 0;    // How many more times `until` must appear, counting the echo of what was typed.
  // If that text is in the prompt, a line editor such as Python's may draw it again for each key. Until the prompt's
  // line ends, this holds what `awaited` will be then.
  std::optional<std::size_t> awaited_after_prompt;
  steady_clock::time_point since;
  steady_clock::time_point limit;
};

std::size_t count_in(const std::string& text, const std::string& part) {
  std::size_t count = 0;
  for (std::size_t at = 0; !part.empty() && (at = text.find(part, at)) != std::string::npos; at += part.size()) ++count;
  return count;
}

// `text` ends with a line's end.
std::string last_line(const std::string& text) {
  return text.size() < 2 ? text : text.substr(text.rfind('\n', text.size() - 2) + 1);
}

class Keeper {
 public:
  Keeper(int listener, std::vector<std::string> argv) : listener_(listener) {
    const winsize size{.ws_row = Screen::rows, .ws_col = Screen::columns};
    int master = -1;
    child_ = ::forkpty(&master, nullptr, nullptr, &size);
    if (child_ == 0) {
      ::setenv("TERM", "xterm", 1);
      ::execvp(argv.front().c_str(), as_argv(argv).data());
      write_all(STDERR_FILENO, wire::printable(argv.front()) + ": " + errno_text(errno) + "\n");
      ::_exit(127);
    }
    if (child_ < 0) ending_ = "[no terminal could be opened: " + errno_text(errno) + "]\n";
    master_.reset(master);
    ::fcntl(master, F_SETFL, O_NONBLOCK);
  }

  [[noreturn]] void serve() {
    while (true) {
      const auto writing = static_cast<short>(screen_.input.empty() ? 0 : POLLOUT);
      std::vector<pollfd> events{{listener_, POLLIN}, {master_.get(), static_cast<short>(POLLIN | writing)}};
      for (const Client& client : clients_) events.push_back({client.socket.get(), POLLIN});
      ::poll(events.data(), events.size(), clients_.empty() ? -1 : 20);
      transfer();
      if (events[0].revents != 0) clients_.push_back({Fd(::accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC))});
      clients_.remove_if([this](Client& client) { return !attend(client); });
    }
  }

 private:
  void transfer() {
    int status = 0;
    const bool exited = ending_.empty() && ::waitpid(child_, &status, WNOHANG) == child_;
    // A program that has ended may have left more than one read takes.
    for (int reads = exited ? 64 : 1; master_ && reads > 0; --reads) {
      std::array<char, 4096> buffer{};
      const ssize_t size = ::read(master_.get(), buffer.data(), buffer.size());
      if (size < 0 && errno != EAGAIN) master_.reset();
      if (size <= 0) break;
      const std::string_view bytes(buffer.data(), static_cast<std::size_t>(size));
      screen_.show(bytes);
      listen(without_escapes(bytes));
      last_output_ = steady_clock::now();
    }
    if (exited) {
      const int code = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
      ending_ = "[it has exited with status " + std::to_string(code) + "]\n";
    }
    const ssize_t written =
        screen_.input.empty() ? 0 : ::write(master_.get(), screen_.input.data(), screen_.input.size());
    screen_.input.erase(0, written > 0 ? static_cast<std::size_t>(written) : 0);
    screen_.input.resize(std::min(screen_.input.size(), 2 * max_input));
  }

  // This searches the output and not the screen, because text on the screen can be cleared or scroll away.
  void listen(const std::string& output) {
    for (Client& client : clients_) {
      if (client.until.empty()) continue;
      client.recent_output += output;
      if (const std::size_t end = client.recent_output.find('\n');
          client.awaited_after_prompt && end != std::string::npos) {
        client.awaited = *client.awaited_after_prompt;
        client.awaited_after_prompt.reset();
        client.recent_output.erase(0, end);
      }
      client.awaited -= std::min(client.awaited, count_in(client.recent_output, client.until));
      client.recent_output.erase(
          0, client.recent_output.size() - std::min(client.recent_output.size(), client.until.size() - 1));
    }
  }

  std::string without_escapes(std::string_view bytes) {
    std::string text;
    for (const char c : bytes) {
      if (c == '\33' || (escape_ == '\33' && c == '[')) {
        escape_ = c;
      } else if (escape_ != 0) {
        if (c >= (escape_ == '[' ? '@' : '0')) escape_ = 0;
      } else if (c != '\r') {
        text += c;
      }
    }
    return text;
  }

  // False once it has gone or has its answer.
  bool attend(Client& client) {
    try {
      if (wait_for(client.socket.get(), POLLIN, 0) && (client.waiting || !take_order(client))) return false;
    } catch (const Error& error) {
      send_with_fd(client.socket.get(), std::string("-") + error.what(), -1);
      return false;
    }
    if (!client.waiting) return static_cast<bool>(client.socket);
    const auto now = steady_clock::now();
    const std::string text = screen_.text();
    const bool answered = last_output_ > client.since || (!client.typed && text != "\n");
    const bool paused = now >= last_output_ + quiet;
    const bool appeared = client.awaited == 0 && (paused || !client.awaited_after_prompt);
    const bool settled = client.until.empty() ? answered && paused : appeared;
    if (!settled && ending_.empty() && now < client.limit) return true;
    const bool missed = !settled && ending_.empty() && !client.until.empty();
    send_with_fd(client.socket.get(), "+" + text + ending_ + (missed ? "[that text has not appeared yet]\n" : ""), -1);
    screen_.forget();
    return false;
  }

  bool take_order(Client& client) {
    std::string packet(max_packet, '\0');
    packet.resize(
        static_cast<std::size_t>(std::max<ssize_t>(::read(client.socket.get(), packet.data(), packet.size()), 0)));
    std::vector<std::string> fields;
    std::istringstream input(packet);
    for (std::string field; std::getline(input, field, '\0');) fields.push_back(field);
    if (fields.size() < 4) return false;
    if (fields[0] == "close") close(client);

    client.typed = !fields[1].empty() || fields.size() > 4;
    if (client.typed && !ending_.empty()) throw Error(code::conflict, "its program has exited; read it, or close it");
    const std::string before = screen_.input;
    if (before.size() > max_input) throw Error(code::conflict, "its program has not read what was typed before");
    try {
      screen_.input += fields[1];
      for (const std::string& key : std::span(fields).subspan(4)) screen_.press(key);
    } catch (const Error&) {
      screen_.input = before;
      throw;
    }
    client.waiting = true;
    client.until = fields[2];
    client.awaited =
        !client.typed && count_in(screen_.text(), client.until) > 0 ? 0 : 1 + count_in(fields[1], client.until);
    if (client.typed && last_line(screen_.text()).find(client.until) != std::string::npos) {
      const std::size_t first_line = std::min(fields[1].find('\n'), fields[1].size());
      client.awaited_after_prompt = 1 + count_in(fields[1].substr(first_line), client.until);
    }
    client.since = steady_clock::now();
    client.limit = client.since + Duration(whole_number(fields[3]).value_or(0));
    return true;
  }

  // Hang up, as closing a terminal window does. A shell passes the signal on to its jobs.
  [[noreturn]] void close(const Client& client) {
    const pid_t foreground = master_ ? ::tcgetpgrp(master_.get()) : -1;
    master_.reset();
    bool running = ending_.empty();
    for (int tries = 0; running && tries < 100; ++tries)
      running = ::usleep(5000) == 0 && ::waitpid(child_, nullptr, WNOHANG) == 0;
    if (foreground > 1) ::kill(-foreground, SIGKILL);
    if (running) ::kill(-child_, SIGKILL);
    ::close(listener_);
    send_with_fd(client.socket.get(), "+", -1);
    ::_exit(0);
  }

  int listener_;
  pid_t child_ = -1;
  Fd master_;
  Screen screen_;
  std::string ending_;
  char escape_ = 0;  // ESC or `[` while the output is within such a sequence.
  steady_clock::time_point last_output_;
  std::list<Client> clients_;
};

}  // namespace

void start_keeper(const Fd& listener, std::vector<std::string> argv) {
  if (checked(::fork(), "cannot start a process") > 0) return;
  // Detach the keeper, so that the caller neither waits for it nor kills it with its own process group.
  ::setsid();
  const Fd nothing(::open("/dev/null", O_RDWR | O_CLOEXEC));
  for (const int stream : {0, 1, 2}) ::dup2(nothing.get(), stream);
  constexpr int kept = 3;
  ::dup2(listener.get(), kept);
  ::fcntl(kept, F_SETFD, FD_CLOEXEC);
  ::close_range(kept + 1, ~0U, 0);
  for (int number = 1; number < NSIG; ++number) static_cast<void>(std::signal(number, SIG_DFL));
  try {
    Keeper(kept, std::move(argv)).serve();
  } catch (const std::exception&) {
    ::_exit(1);
  }
}

}  // namespace sandmoat::guest::commands
