#include "cli/turns.hpp"

#include <csignal>
#include <map>

#include "cli/approvals.hpp"
#include "cli/records.hpp"
#include "cli/streams.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"

namespace sandmoat::cli {
namespace {

constexpr std::size_t max_summary = 160;

void write_stderr(const std::string& text) { write_all(STDERR_FILENO, text); }

std::string first_line(std::string_view text) {
  text = trim(text);
  std::string_view line = text.substr(0, std::min(text.find('\n'), max_summary));
  line.remove_suffix(unfinished_utf8(line));
  return printable(line) + (line.size() < text.size() ? " ..." : "");
}

// The one argument that says most about a call.
std::string summary_of(const std::string& input) {
  const auto shallow = [](int depth, Json::parse_event_t /*event*/, Json& /*parsed*/) { return depth < 2; };
  const Json arguments = Json::parse(input, shallow, false);
  for (const char* name : {"command", "filePath", "file_path", "pattern", "url", "description", "title"}) {
    if (arguments.contains(name) && arguments.at(name).is_string()) return first_line(plain(arguments.at(name)));
  }
  return first_line(input);
}

// The end of what a command printed, indented.
std::vector<std::string> last_lines(std::string_view output) {
  constexpr std::size_t most = 5;
  const std::vector<std::string> lines = split(trim(output), '\n');
  const std::size_t skipped = lines.size() - std::min(lines.size(), most);
  std::vector<std::string> shown;
  if (skipped > 0) shown.emplace_back("  ...");
  for (const std::string& line : std::span(lines).subspan(skipped)) {
    if (!trim(line).empty()) shown.push_back("  " + first_line(line));
  }
  return shown;
}

class TurnPrinter {
 public:
  TurnPrinter(const Client& client, std::string run, TurnView view, std::stop_source stop)
      : client_(client), run_(std::move(run)), view_(view), stop_(std::move(stop)) {}

  void take(const Json& event) {
    const std::string type = event.at("type");
    const Json& data = event.at("data");
    std::unique_lock no_question(terminal_mutex());
    if (view_ == TurnView::events) put(event.dump(-1, ' ', true) + "\n");
    if (view_ == TurnView::work) show(type, data);
    if (type != "approval.requested") return;
    const bool at_terminal = ::isatty(STDIN_FILENO) == 1;
    if (at_terminal) end_line();
    no_question.unlock();
    ask_for_approval(client_, run_, data, at_terminal ? STDIN_FILENO : -1, stop_.get_token());
  }

  [[nodiscard]] bool stdout_closed() const { return stdout_closed_; }
  void end_line() {
    if (std::exchange(mid_line_, false)) put("\n");
  }

 private:
  struct OpenCall {
    std::string tool;
    std::string summary;
  };

  // If stdout has no reader any more, this interrupts the turn. The program goes on, to save results and end the run.
  void put(std::string_view text) {
    const int failure = stdout_closed_ ? 0 : write_all(STDOUT_FILENO, text);
    if (failure != 0 && failure != EPIPE) throw file_error("cannot write to stdout", failure);
    stdout_closed_ = stdout_closed_ || failure != 0;
    if (stdout_closed_) stop_.request_stop();
  }

  void show(const std::string& type, const Json& data) {
    if (type == "message.delta") {
      const std::string text = plain(data.at("text"));
      put(printable(text, true));
      mid_line_ = !text.ends_with('\n');
      return;
    }
    if (type == "tool.started") {
      const std::string tool = plain(data.at("tool"));
      last_call_ = data.at("call");
      open_calls_[last_call_] = {tool, first_line(tool) + " " + summary_of(plain(data.at("input")))};
      show_on_stderr("> " + open_calls_[last_call_].summary);
    }
    if (type == "tool.finished") show_result(data);
    if (type == "notice") show_on_stderr("sandmoat: " + first_line(plain(data.at("text"))));
  }

  void show_result(const Json& data) {
    const std::string output = plain(data.at("output"));
    const OpenCall call = open_calls_[data.at("call")];
    open_calls_.erase(data.at("call"));
    const bool is_command = call.tool == "bash";
    const bool failed = data.at("succeeded") == false;
    // Calls can overlap, and then the line above is about another.
    if ((failed || is_command) && std::exchange(last_call_, data.at("call")) != data.at("call")) {
      show_on_stderr("< " + call.summary);
    }
    const bool is_one_line = trim(output).find('\n') == std::string_view::npos;
    if (failed && (!is_command || is_one_line)) return show_on_stderr("  failed: " + first_line(output));
    if (failed) show_on_stderr("  failed:");
    if (!is_command) return;
    for (const std::string& line : last_lines(output)) show_on_stderr(line);
  }

  void show_on_stderr(const std::string& line) {
    end_line();
    write_stderr(line + "\n");
  }

  const Client& client_;
  std::string run_;
  TurnView view_;
  std::stop_source stop_;
  std::map<Json, OpenCall> open_calls_;  // By their ids.
  Json last_call_;                       // The one that was last shown.
  bool stdout_closed_ = false;
  bool mid_line_ = false;
};

}  // namespace

FollowedTurn follow_turn(const Client& client, const std::string& run, const std::string& turn, TurnView view,
                         const std::stop_token& stop) {
  std::stop_source stopping;
  const std::stop_callback on_signal(stop, [&] { stopping.request_stop(); });
  const std::stop_callback on_stop(stopping.get_token(), [&] {
    try {
      client.call("POST", run_path(run) + "/interrupt", {{"turn", turn}});
    } catch (const Error& error) {
      say(error.what());
    }
  });
  TurnPrinter printer(client, run, view, stopping);
  follow_events(client, run, run_path(run) + "/events?turn=" + turn, [&](const Json& event) {
    printer.take(event);
    return event.at("type") != "turn.completed";
  });
  Json record = client.call("GET", run_path(run) + "/turns/" + turn);
  // An agent's answer lacks a last line feed, so add one. A script, which has an exit code, is shown exactly.
  if (record.at("exit_code").is_null()) printer.end_line();
  return {record, printer.stdout_closed()};
}

int report_turn(const FollowedTurn& followed) {
  if (followed.stdout_closed) return 128 + SIGPIPE;
  const Json& turn = followed.turn;
  if (turn.at("truncated") == true) say("the turn's output was too long to keep in full");
  if (turn.at("status") == "succeeded") return 0;
  say("the turn " + std::string(turn.at("status") == "failed" ? "failed" : "was interrupted") +
      (turn.at("error").is_null() ? "" : ": " + plain(turn.at("error"))));
  return turn.at("exit_code").is_number() && turn.at("exit_code") != 0 ? turn.at("exit_code").get<int>() : 1;
}

}  // namespace sandmoat::cli
