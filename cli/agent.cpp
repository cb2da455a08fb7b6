// `sandmoat agent`.
#include "host/config/agent.hpp"

#include "cli/conversation.hpp"
#include "cli/errand.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host::cli {
namespace {

// Takes the first signal while it lives, so that this stops the work and not the saving of its results.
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

// Gives the agent `prompt`, and with `--interactive` each line of stdin after it. The last turn decides the status.
int converse(const Client& client, const std::string& id, std::string prompt, const Options& options,
             Interruption& interruption) {
  Json limits_seen = Json::array();
  for (int status = 0;;) {
    if (!trim(prompt).empty()) {
      const FirstSignal signal(interruption.signals());
      Followed followed;
      try {
        const Json turn = client.call("POST", run_path(id) + "/prompts", {{"text", prompt}});
        followed = follow_turn(client, id, turn.at("id"), options.json ? Showing::events : Showing::work,
                               signal.stop.get_token());
      } catch (const Error& error) {
        if (error.code() != code::run_ended) throw;
      }
      const Json run = client.call("GET", run_path(id));
      if (!run.at("end_reason").is_null()) return report_ending(run);
      std::ranges::for_each(limit_lines(run, limits_seen), say);
      limits_seen = run.at("usage").at("limits_reached");
      status = report_turn(followed);
      if (signal.number != 0) status = 128 + signal.number;
      if (followed.unread || (signal.number != 0 && signal.number != SIGINT)) return status;
    }
    if (!options.interactive) return status;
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

}  // namespace

int agent_command(const Options& options) {
  if (options.words.empty() && !options.interactive) {
    throw Error(code::invalid, "the prompt is missing; give one, or use `--interactive`");
  }
  const std::string first = options.words.empty() ? "" : read_prompt(options.words.front());
  if (trim(first).empty() && !options.interactive) throw Error(code::invalid, "the prompt is empty");
  const AgentFlags flags{options.value("--model").value_or(""), options.value("--model-url").value_or(""),
                         options.value("--model-api").value_or("")};
  if (!flags.api.empty() && flags.api != "openai" && flags.api != "anthropic") {
    throw Error(code::invalid, "`--model-api` must be openai or anthropic, not " + quote(flags.api));
  }

  Errand errand(options);
  const Client client(options, Reach::embedded, [&](Config& config) {
    core::Policy& policy = config.policy;
    const std::string chosen = options.value("--template").value_or(core::default_name);
    if (!policy.harness_of(core::find_template(policy, chosen)).uses_model) return;
    if (!is_configured(flags, policy)) errand.request["model"] = core::default_name;
    choose_model(flags, policy);
  });
  if (!client.is_embedded() && !(flags.url + flags.api).empty()) {
    throw Error(code::invalid,
                "a server's models are its operator's choice, so `--model-url` and `--model-api` cannot go with one");
  }
  return errand.carry_out(client, [&](const std::string& run) {
    if (errand.harness == "harness-shell") {
      say("this run's harness is harness-shell, which takes a prompt as a shell script");
    }
    errand.copy_inputs(client, run);
    return converse(client, run, first, options, errand.interruption);
  });
}

}  // namespace sandmoat::host::cli
