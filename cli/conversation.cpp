// The commands that talk to a living run's agent, and how its turns are shown.
#include "cli/conversation.hpp"

#include <csignal>

#include "cli/attach.hpp"
#include "cli/errand.hpp"
#include "cli/records.hpp"
#include "cli/streams.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host::cli {
namespace {

constexpr std::size_t max_line = 2 * MiB;
constexpr std::size_t max_summary = 160;
constexpr int poll_timeout_ms = 200;

void show_aside(const std::string& text) { write_all(STDERR_FILENO, text); }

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
  for (const char* name : {"command", "filePath", "pattern", "url", "description"}) {
    if (arguments.contains(name) && arguments.at(name).is_string()) return first_line(plain(arguments.at(name)));
  }
  return first_line(input);
}

// An approval's event has its secrets masked. The list of those that wait has each input as it will run.
std::optional<std::string> waiting_input(const Client& client, const std::string& run, const std::string& id) {
  const Json items = client.call("GET", run_path(run) + "/approvals").at("items");
  for (const Json& item : items) {
    if (item.at("approval") == id) return plain(item.at("input"));
  }
  return std::nullopt;
}

class Viewer {
 public:
  Viewer(const Client& client, std::string run, Showing showing, std::stop_source stop)
      : client_(client), run_(std::move(run)), showing_(showing), stop_(std::move(stop)) {}

  void take(const Json& event) {
    const std::string type = event.at("type");
    const Json& data = event.at("data");
    if (showing_ == Showing::events) put(event.dump(-1, ' ', true) + "\n");
    if (showing_ == Showing::work) show(type, data);
    if (type != "approval.requested") return;
    try {
      consider(data);
    } catch (const Error& error) {
      // It was answered elsewhere, or its turn is over.
      if (error.code() != code::conflict && error.code() != code::run_ended) throw;
    }
  }

  [[nodiscard]] bool unread() const { return unread_; }
  void end_line() {
    if (std::exchange(mid_line_, false)) put("\n");
  }

 private:
  // With nobody to read it the turn is stopped, but this program goes on, to save the results and end the run.
  void put(std::string_view text) {
    const int failure = unread_ ? 0 : write_all(STDOUT_FILENO, text);
    if (failure != 0 && failure != EPIPE) throw file_error("cannot write to stdout", failure);
    unread_ = unread_ || failure != 0;
    if (unread_) stop_.request_stop();
  }

  void show(const std::string& type, const Json& data) {
    if (type == "message.delta") {
      const std::string text = plain(data.at("text"));
      put(printable(text, true));
      mid_line_ = !text.ends_with('\n');
      return;
    }
    if (type == "tool.started") {
      aside("> " + first_line(plain(data.at("tool"))) + " " + summary_of(plain(data.at("input"))));
    }
    if (type == "tool.finished" && data.at("succeeded") == false) {
      aside("  failed: " + first_line(plain(data.at("output"))));
    }
    if (type == "notice") aside("sandmoat: " + first_line(plain(data.at("text"))));
  }

  void aside(const std::string& line) {
    end_line();
    show_aside(line + "\n");
  }

  void consider(const Json& request) {
    const std::string id = request.at("approval");
    const std::string target = run_path(run_) + "/approvals/" + percent_encode(id);
    if (::isatty(STDIN_FILENO) != 1) {
      if (!client_.is_embedded()) {
        if (request.value("masked", false)) say("a part of this call is masked; see it with: sandmoat approve " + run_);
        return say("to let this call run: sandmoat approve " + run_ + " " + id);
      }
      client_.call("POST", target, {{"decision", "deny"}, {"message", "There is no terminal to ask at."}});
      return;
    }
    const auto input = waiting_input(client_, run_, id);
    if (!input) return;
    ::tcflush(STDIN_FILENO, TCIFLUSH);  // What was typed before the question is no answer to it.
    aside("  " + printable(*input));
    show_aside("Allow this " + first_line(plain(request.at("tool"))) + " call? [y/N, or say what to do instead] ");
    const auto line = read_line([&] { return stop_.stop_requested() || !waiting_input(client_, run_, id); });
    if (!line) show_aside("\n");
    if (stop_.stop_requested()) return;
    const std::string answer(trim(line.value_or("")));
    const std::string word = lower(answer);
    const bool yes = word == "y" || word == "yes";
    client_.call("POST", target,
                 {{"decision", yes ? "allow" : "deny"},
                  {"message", yes || word == "n" || word == "no" ? "" : printable(answer.substr(0, 1000))}});
  }

  const Client& client_;
  std::string run_;
  Showing showing_;
  std::stop_source stop_;
  bool unread_ = false;
  bool mid_line_ = false;
};

}  // namespace

std::optional<std::string> read_line(const std::function<bool()>& give_up) {
  std::string line;
  while (line.size() < max_line) {
    if (!wait_for(STDIN_FILENO, POLLIN, poll_timeout_ms)) {
      if (give_up()) return std::nullopt;
      continue;
    }
    // One byte at a time, so that nothing which follows is taken from the next reader.
    char byte = 0;
    if (::read(STDIN_FILENO, &byte, 1) != 1) return line.empty() ? std::nullopt : std::optional(line);
    if (byte == '\n') break;
    line += byte;
  }
  return line;
}

std::string read_prompt(const std::string& argument) {
  if (argument != "-") return argument;
  auto text = read_file("/dev/stdin", max_line);
  if (!text) checked(-1, "cannot read the prompt from stdin");
  return text.value_or("");
}

Followed follow_turn(const Client& client, const std::string& run, const std::string& turn, Showing showing,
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
  Viewer viewer(client, run, showing, stopping);
  follow_events(client, run_path(run) + "/events?turn=" + turn, [&](const Json& event) {
    viewer.take(event);
    return event.at("type") != "turn.completed";
  });
  Json record = client.call("GET", run_path(run) + "/turns/" + turn);
  // A script's output stays as it is. An agent's words do not end their last line.
  if (record.at("exit_code").is_null()) viewer.end_line();
  return {record, viewer.unread()};
}

int report_turn(const Followed& followed) {
  if (followed.unread) return 128 + SIGPIPE;
  const Json& turn = followed.turn;
  if (turn.at("truncated") == true) say("the turn's output was too long to keep in full");
  if (turn.at("status") == "succeeded") return 0;
  say("the turn " + std::string(turn.at("status") == "failed" ? "failed" : "was interrupted") +
      (turn.at("error").is_null() ? "" : ": " + plain(turn.at("error"))));
  return turn.at("exit_code").is_number() && turn.at("exit_code") != 0 ? turn.at("exit_code").get<int>() : 1;
}

int prompt_command(const Options& options) {
  const Json request{{"text", read_prompt(options.words.at(0))}};
  const Interruption interruption;
  const Client client(options, Reach::server);
  const Json limits_before = client.call("GET", run_path(options.run)).at("usage").at("limits_reached");
  const Json turn = client.call("POST", run_path(options.run) + "/prompts", request);
  const std::string id = turn.at("id");
  if (options.detach) {
    print((options.json ? to_text(turn, 2) : id) + "\n");
    return 0;
  }
  const Followed followed =
      follow_turn(client, options.run, id, options.json ? Showing::nothing : Showing::work, interruption.token());
  if (options.json) print_json(followed.turn);
  std::ranges::for_each(limit_lines(client.call("GET", run_path(options.run)), limits_before), say);
  const int status = report_turn(followed);
  return status == 0 ? 0 : interruption.status().value_or(status);
}

int approve_command(const Options& options) {
  const Client client(options, Reach::server);
  const std::string approvals = run_path(options.run) + "/approvals";
  if (!options.words.empty()) {
    const Json answer{{"decision", options.deny ? "deny" : "allow"},
                      {"message", options.value("--message").value_or("")}};
    const Json resolved = client.call("POST", approvals + "/" + percent_encode(options.words.front()), answer);
    return options.json ? print_json(resolved) : 0;
  }
  if (options.deny || options.value("--message")) {
    throw Error(code::invalid, "name the approval; `sandmoat approve RUN` lists them");
  }
  const Json list = client.call("GET", approvals);
  if (options.json) return print_json(list);
  std::vector<std::vector<std::string>> rows{{"APPROVAL", "EXPIRES", "TOOL", "INPUT"}};
  for (const Json& item : list.at("items")) {
    rows.push_back(
        {plain(item.at("approval")), plain(item.at("expires_at")), plain(item.at("tool")), plain(item.at("input"))});
  }
  print_table(rows);
  return 0;
}

}  // namespace sandmoat::host::cli
