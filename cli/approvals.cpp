#include "cli/approvals.hpp"

#include <sandmoat/scope_guard.hpp>

#include "cli/records.hpp"
#include "cli/streams.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"
#include "core/ports.hpp"

namespace sandmoat::cli {
namespace {

constexpr std::size_t max_tool_name = 160;
constexpr std::size_t max_message = 1000;

// The input of a call that waits for approval, as it will run. The event cannot be used, as it has secrets masked.
std::optional<std::string> waiting_input(const Client& client, const std::string& run, const std::string& id) {
  const Json items = client.call("GET", run_path(run) + "/approvals").at("items");
  for (const Json& item : items) {
    if (item.at("approval") == id) return plain(item.at("input"));
  }
  return std::nullopt;
}

// A command with `--tty` has the terminal in raw mode, in which a line can be neither seen nor edited.
ScopeGuard read_by_lines(int terminal) {
  termios before{};
  ::tcgetattr(terminal, &before);
  termios lines = before;
  lines.c_iflag |= ICRNL;
  lines.c_oflag |= OPOST;
  lines.c_lflag |= ICANON | ECHO | ISIG;
  ::tcsetattr(terminal, TCSAFLUSH, &lines);  // What was typed before the question is no answer to it.
  return ScopeGuard([terminal, before] { ::tcsetattr(terminal, TCSADRAIN, &before); });
}

std::string question_about(const Json& request, const std::string& input) {
  // The command's own output may have left a line unfinished, or the terminal hiding what is written.
  if (request.contains("host")) return "\n\033[0m\017Allow a connection to " + printable(input) + "? [y/N] ";
  return "  " + printable(input) + "\nAllow this " + printable(plain(request.at("tool")).substr(0, max_tool_name)) +
         " call? [y/N, or say what to do instead] ";
}

void leave_to_the_api(const std::string& run, const Json& request) {
  const std::string command = "sandmoat approve " + run + " " + plain(request.at("approval"));
  if (request.contains("host")) return say("to let the run reach " + plain(request.at("host")) + ": " + command);
  if (request.value("masked", false)) say("a part of this call is masked; see it with: sandmoat approve " + run);
  say("to let this call run: " + command);
}

void ask_and_answer(const Client& client, const std::string& run, const Json& request, int terminal,
                    const std::stop_token& stop) {
  const std::string id = request.at("approval");
  const std::string target = run_path(run) + "/approvals/" + percent_encode(id);
  if (terminal < 0 && client.is_embedded()) {
    client.call("POST", target, {{"decision", "deny"}, {"message", "There is no terminal to ask at."}});
    if (request.contains("host")) say("there is no terminal at which to ask about " + plain(request.at("host")));
    return;
  }
  std::unique_lock lock(terminal_mutex());
  const auto input = waiting_input(client, run, id);
  if (!input) return;
  if (terminal < 0) return leave_to_the_api(run, request);

  const int dismissed_before = questions_dismissed();
  const int screen = terminal == STDIN_FILENO ? STDERR_FILENO : terminal;
  ScopeGuard restore_modes = read_by_lines(terminal);
  write_all(screen, question_about(request, *input));
  const auto is_moot = [&] {
    return stop.stop_requested() || (request.contains("host") && questions_dismissed() != dismissed_before) ||
           !waiting_input(client, run, id);
  };
  const auto line = read_line(is_moot, terminal);
  if (!line) write_all(screen, "\n");
  restore_modes.reset();
  lock.unlock();
  if (stop.stop_requested()) return;
  const std::string answer(trim(line.value_or("")));
  const std::string word = lower(answer);
  const bool yes = word == "y" || word == "yes";
  client.call("POST", target,
              {{"decision", yes ? "allow" : "deny"},
               {"message", yes || word == "n" || word == "no" ? "" : printable(answer.substr(0, max_message))}});
}

// The controlling terminal, where the person is even if stdin is a pipe. Empty for a job in the background.
Fd open_terminal_apart() {
  Fd terminal(::open("/dev/tty", O_RDWR | O_CLOEXEC));
  return ::tcgetpgrp(terminal.get()) == ::getpgrp() ? std::move(terminal) : Fd();
}

}  // namespace

void ask_for_approval(const Client& client, const std::string& run, const Json& request, int terminal,
                      const std::stop_token& stop) {
  try {
    ask_and_answer(client, run, request, terminal, stop);
  } catch (const Error& error) {
    // These two errors mean that the approval was answered elsewhere, or that its turn or run is over.
    if (error.code() != code::conflict && error.code() != code::run_ended) throw;
  }
}

HostQuestions::HostQuestions(const Client& client, const Json& run, Terminal terminal) {
  if (!run.value("ask_hosts", false)) return;
  thread_ = std::jthread([&client, id = plain(run.at("id")), terminal](const std::stop_token& stop) {
    const Fd apart = terminal == Terminal::ours ? open_terminal_apart() : Fd();
    // Stdin can be a terminal without being the controlling one.
    const bool on_stdin = terminal == Terminal::ours && ::isatty(STDIN_FILENO) == 1 && ::tcgetpgrp(STDIN_FILENO) < 0;
    const auto reporting = [&](const std::function<void()>& step) {
      const auto failure = core::error_from(step);
      if (failure && !stop.stop_requested()) say(failure->what());
    };
    const auto take = [&](const Json& event) {
      const Json& request = event.at("data");
      if (!request.contains("host")) return true;
      reporting([&] { ask_for_approval(client, id, request, on_stdin ? STDIN_FILENO : apart.get(), stop); });
      return !stop.stop_requested();
    };
    reporting([&] { follow_events(client, id, run_path(id) + "/events?type=approval.requested", take, stop); });
  });
}

}  // namespace sandmoat::cli
