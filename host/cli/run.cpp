#include <csignal>

#include "host/cli/attach.hpp"
#include "host/cli/changes.hpp"
#include "host/cli/conversation.hpp"
#include "host/cli/refusals.hpp"
#include "host/cli/requests.hpp"
#include "host/config/agent.hpp"
#include "host/input/quantity.hpp"
#include "host/input/text.hpp"

// The commands that make a run or start a process in one.
namespace sandmoat::host::cli {
namespace {

constexpr int status_killed = 128 + SIGKILL;

// Ends a run that this command made, however the command ends.
class OwnedRun : public Interface {
 public:
  OwnedRun(const Client& client, const Json& request) : client_(client) {
    const Progress progress("starting the sandbox");
    record_ = client.call("POST", "/v1/runs", request);
  }
  ~OwnedRun() override {
    try {
      if (!kept_) client_.call("DELETE", run_path(id()));
    } catch (const std::exception& error) {
      say(std::string("cannot end the run: ") + error.what());
    }
  }

  [[nodiscard]] std::string id() const { return record_.at("id"); }
  [[nodiscard]] std::string harness() const { return record_.at("harness"); }
  const Json& keep() {
    kept_ = true;
    return record_;
  }

 private:
  const Client& client_;
  Json record_;
  bool kept_ = false;
};

std::string limit_line(const std::string& limit, const Json& limits) {
  if (!limits.value(limit, Json()).is_number()) return "the run reached its " + limit + " limit";
  const auto value = limits.at(limit).get<std::int64_t>();
  if (limit == "memory") {
    return "a process was killed at the memory limit of " + format_size(value) + "; raise it with --memory";
  }
  if (limit == "pids") {
    return "the run reached its limit of " + std::to_string(value) + " processes and threads; raise it with --pids";
  }
  return "the run filled its disk of " + format_size(value) + "; raise it with --disk";
}

// A sandbox's connections break a moment before its run has ended.
Json settled_run(const Client& client, const std::string& id, bool broke) {
  Json run = client.call("GET", run_path(id));
  for (int tries = 0; broke && run.at("end_reason").is_null() && tries < 20; ++tries) {
    ::usleep(25'000);
    run = client.call("GET", run_path(id));
  }
  return run;
}

// The status for a run that ended beneath its command.
int report_ending(const Json& run) {
  const Json& reason = run.at("end_reason");
  if (reason == "deadline") {
    const Duration deadline(std::llround(run.at("limits").at("deadline").get<double>() * 1000));
    say("the run passed its deadline of " + format_duration(deadline) + "; raise it with --deadline");
    return status_deadline;
  }
  if (reason == "out_of_memory") {
    say(limit_line("memory", run.at("limits")));
    return status_killed;
  }
  say("the run ended: " + (run.at("end_detail").is_string() ? run.at("end_detail") : reason).get<std::string>());
  return status_failed;
}

// Does `work`, which gives a process's record, and returns the exit status. If that is not 0, says which limit was in
// the way, unless the run had reached it `earlier`.
int conclude(const Client& client, const std::string& id, const Json& earlier, const std::function<Json()>& work) {
  Json process;
  try {
    process = work();
  } catch (const Error& error) {
    if (error.code() != code::run_ended && error.code() != code::sandbox_failed && error.code() != code::unavailable) {
      throw;
    }
    const Json run = settled_run(client, id, true);
    if (run.at("end_reason").is_null()) throw;
    return report_ending(run);
  }
  if (process.at("timed_out") == true) {
    say("the command passed its timeout; raise it with --timeout");
    return status_deadline;
  }
  const int status = process.at("exit_code");
  if (status == 0) return status;
  const Json run = settled_run(client, id, false);
  if (status == status_killed && !run.at("end_reason").is_null()) return report_ending(run);
  for (const Json& limit : run.at("usage").at("limits_reached")) {
    const bool again = limit == "disk" || (limit == "memory" && status == status_killed);
    if (again || std::ranges::find(earlier, limit) == earlier.end()) say(limit_line(limit, run.at("limits")));
  }
  return status;
}

int attach_to_living_run(const Options& options, const Json& request) {
  Interruption interruption;
  const Client client(options, Reach::server);
  const Json run = client.call("GET", run_path(options.run));
  if (!run.at("end_reason").is_null()) return report_ending(run);
  return conclude(client, options.run, run.at("usage").at("limits_reached"),
                  [&] { return attach(client, options.run, request, options, interruption); });
}

// What `run` and `agent` have in common: files go in, work is done, and the results come out however that ends.
// Make it before the `Client`. It checks the flags, so that a wrong one costs no work.
class Errand {
 public:
  explicit Errand(const Options& options)
      : request(create_request(options)),
        inputs_(read_inputs(options)),
        output_(open_output(options)),
        changes_(options, inputs_, interruption.token()) {}

  int carry_out(const Client& client, const std::function<int(const std::string& run)>& work) {
    const OwnedRun run(client, request);
    harness = run.harness();
    int status = status_failed;
    const auto reported = [&](const std::function<void()>& step) {
      try {
        step();
      } catch (const Error& error) {
        if (!interruption.status()) say(error.what());
        status = interruption.status().value_or(status_failed);
      }
    };
    reported([&] { status = work(run.id()); });
    reported([&] { report_refusals(client, run.id()); });
    const bool compare = changes_.wanted() && copied_;
    if (!output_ && !compare) return status;
    // What was left running could change the files while they are read.
    reported([&] {
      client.call("DELETE", run_path(run.id()) + "/processes");
      if (output_) reported([&] { copy_artifacts(client, run.id(), output_, interruption.token()); });
      if (compare) changes_.collect(client, run.id(), interruption.token());
    });
    return status;
  }

  void copy_inputs(const Client& client, const std::string& run) {
    for (const Input& input : inputs_) copy_in(client, run, input, interruption.token());
    if (interruption.status()) throw Error(code::conflict, "interrupted");
    copied_ = true;
  }

  Json request;
  Interruption interruption;
  std::string harness;

 private:
  std::vector<Input> inputs_;
  Fd output_;
  Changes changes_;
  bool copied_ = false;
};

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
      if (const Json run = client.call("GET", run_path(id)); !run.at("end_reason").is_null()) return report_ending(run);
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

int run_command(const Options& options) {
  Errand errand(options);
  const Client client(options, Reach::embedded);
  return errand.carry_out(client, [&](const std::string& run) {
    return conclude(client, run, Json::array(), [&] {
      errand.copy_inputs(client, run);
      return attach(client, run, {{"argv", options.command}}, options, errand.interruption);
    });
  });
}

int agent_command(const Options& options) {
  if (options.words.empty() && !options.interactive)
    throw Error(code::invalid, "the prompt is missing; give one, or use `--interactive`");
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
    if (!policy.harness_of(core::find_template(policy, options.value("--template").value_or(core::default_name)))
             .uses_model)
      return;
    if (!is_configured(flags, policy)) errand.request["model"] = core::default_name;
    choose_model(flags, policy);
  });
  if (!client.is_embedded() && !(flags.url + flags.api).empty()) {
    throw Error(code::invalid,
                "a server's models are its operator's choice, so `--model-url` and `--model-api` cannot go with one");
  }
  return errand.carry_out(client, [&](const std::string& run) {
    if (errand.harness == "harness-shell")
      say("this run's harness is harness-shell, which takes a prompt as a shell script");
    errand.copy_inputs(client, run);
    return converse(client, run, first, options, errand.interruption);
  });
}

int create_command(const Options& options) {
  const Json request = create_request(options);
  const std::vector<Input> inputs = read_inputs(options);
  const Interruption interruption;
  const Client client(options, Reach::server);
  OwnedRun run(client, request);
  for (const Input& input : inputs) copy_in(client, run.id(), input, interruption.token());
  if (const auto status = interruption.status()) return *status;
  const Json& record = run.keep();
  print((options.json ? to_text(record, 2) : run.id()) + "\n");
  return 0;
}

int exec_command(const Options& options) {
  Json request = process_request(options, options.command);
  if (!options.detach) {
    if (options.json) throw Error(code::invalid, "`--json` goes with `--detach`; otherwise stdout is the command's");
    return attach_to_living_run(options, request);
  }
  request["overflow"] = "drop";
  if (options.tty) request["terminal"] = Json::object();
  const Json process = Client(options, Reach::server).call("POST", run_path(options.run) + "/processes", request);
  print((options.json ? to_text(process, 2) : process.at("id").get<std::string>()) + "\n");
  return 0;
}

int shell_command(const Options& options) {
  Options with_terminal = options;
  with_terminal.tty = true;
  const std::vector<std::string> best_shell{"sh", "-c",
                                            R"(command -v bash >/dev/null && PS1='\u@\h:\w\$ ' exec bash; exec sh)"};
  return attach_to_living_run(with_terminal,
                              process_request(options, options.command.empty() ? best_shell : options.command));
}

}  // namespace sandmoat::host::cli
