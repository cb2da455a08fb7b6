#include "cli/agent_model.hpp"
#include "cli/commands/list.hpp"
#include "cli/one_shot_run.hpp"
#include "cli/run_report.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"
#include "cli/turns.hpp"

namespace sandmoat::cli {
namespace {

// Catches the first signal while it lives, so that Ctrl-C interrupts the turn and its results are still saved.
class FirstSignal : public Interface {
 public:
  explicit FirstSignal(Signals& signals) : signals_(signals) {
    before_ = signals_.exchange([](int /*number*/) {});
    signals_.exchange([this](int signal) {
      if (signal == SIGWINCH) return;
      if (int none = 0; !number.compare_exchange_strong(none, signal)) return before_(signal);
      stop.request_stop();
    });
  }
  ~FirstSignal() override { signals_.exchange(before_); }

  std::atomic<int> number = 0;
  std::stop_source stop;

 private:
  Signals& signals_;
  Signals::Handler before_;
};

// Says what the last turn has added to the run's tokens.
void report_tokens(const Json& usage, Tokens& seen) {
  const Tokens before = std::exchange(seen, {usage.at("input_tokens"), usage.at("output_tokens")});
  if (seen.total() == before.total()) return;
  say("the turn used " + std::to_string(seen.input - before.input) + " input and " +
      std::to_string(seen.output - before.output) + " output tokens");
}

// Gives the agent `prompt`, and with `--interactive` each line of stdin after it. The last turn decides the status.
int run_turns(const Client& client, const std::string& id, std::string prompt, TurnView view, bool interactive,
              Interruption& interruption) {
  Json limits_seen = Json::array();
  Tokens tokens_seen;
  for (int status = 0;;) {
    if (!trim(prompt).empty()) {
      const FirstSignal signal(interruption.signals());
      FollowedTurn followed;
      try {
        const Json turn = client.call("POST", run_path(id) + "/prompts", {{"text", prompt}});
        followed = follow_turn(client, id, turn.at("id"), view, signal.stop.get_token());
      } catch (const Error& error) {
        if (error.code() != code::run_ended) throw;
      }
      const Json run = client.call("GET", run_path(id));
      if (!run.at("end_reason").is_null()) return report_ending(run);
      std::ranges::for_each(limit_lines(run, limits_seen), say);
      limits_seen = run.at("usage").at("limits_reached");
      status = report_turn(followed);
      if (view == TurnView::work) report_tokens(run.at("usage"), tokens_seen);
      if (signal.number != 0) status = 128 + signal.number;
      if (followed.stdout_closed || (signal.number != 0 && signal.number != SIGINT)) return status;
    }
    if (!interactive) return status;
    const FirstSignal signal(interruption.signals());
    const bool terminal = ::isatty(STDIN_FILENO) == 1;
    if (terminal) write_all(STDERR_FILENO, "\nprompt> ");
    const auto line = read_line([&] { return signal.number != 0; });
    if (!line) {
      if (terminal) write_all(STDERR_FILENO, "\n");
      return signal.number != 0 ? 128 + signal.number : status;
    }
    prompt = *line;
  }
}

struct AgentCommand : Command {
  std::optional<std::string> prompt;
  bool interactive = false;
  ModelOptions model;
  OwnedRunOptions options;
  bool json = false;

  void declare(Flags& flags) override {
    flags.argument("PROMPT", prompt, "The task, or - to read it from stdin");
    flags.toggle("-i,--interactive", interactive, "Go on with each line of stdin as a further prompt");
    model.declare(flags);
    options.declare_start(flags);
    options.results.declare(flags);
    declare_json(flags, json);
    options.declare_connection(flags);
  }

  [[nodiscard]] int execute() const override {
    if (!prompt && !interactive) {
      throw Error(code::invalid, "the prompt is missing; give one, or use `--interactive`");
    }
    const std::string first = prompt ? read_prompt(*prompt) : "";
    if (trim(first).empty() && !interactive) throw Error(code::invalid, "the prompt is empty");
    model.check();

    OneShotRun one_shot(options);
    const Client client(options.connection_for(host::Purpose::agent), Reach::embedded, [&](host::Config& config) {
      provide_model(model, options.settings, one_shot.request, config);
    });
    model.require_embedded(client);
    return one_shot.perform(client, [&](const std::string& run) {
      if (one_shot.harness == "harness-shell") {
        say("this run's harness is harness-shell, which takes a prompt as a shell script");
      }
      one_shot.copy_inputs(client, run);
      return run_turns(client, run, first, json ? TurnView::events : TurnView::work, interactive,
                       one_shot.interruption);
    });
  }
};

}  // namespace

CommandEntry agent_command() {
  return entry_for<AgentCommand>("agent", "Have an agent do one task in a new sandbox, then delete it");
}

}  // namespace sandmoat::cli
