#include <future>
#include <set>

#include <sandmoat/harness.hpp>

#include "sandboxes.hpp"

// No model answers here, so a turn may fail or wait. What counts is how it reports, and that it can be stopped.
namespace sandmoat::conformance {
namespace {

class Witness : public TurnListener {
 public:
  void delta(std::string_view /*text*/) override {}
  void message(std::string_view /*text*/) override {}
  void notice(std::string_view /*text*/) override {}
  Permission tool_started(const ToolCall& call) override {
    const std::scoped_lock lock(mutex_);
    sound_ = sound_ && started_.insert(call.id).second;
    return {.allowed = allows, .message = "the check refuses it"};
  }
  void tool_finished(std::string_view call, bool /*succeeded*/, std::string_view /*output*/) override {
    const std::scoped_lock lock(mutex_);
    sound_ = sound_ && started_.contains(std::string(call));
  }
  bool saw_tools() {
    const std::scoped_lock lock(mutex_);
    require(sound_, "a tool call started twice, or finished without having started");
    return !started_.empty();
  }

  std::atomic<bool> allows = true;

 private:
  std::mutex mutex_;
  std::set<std::string> started_;
  bool sound_ = true;
};

// Interrupts the turn if it is not over after `timeout`.
void take_turn(HarnessSession& session, const std::string& prompt, Witness& witness, Duration timeout) {
  std::stop_source interrupt;
  if (timeout == 0ms) interrupt.request_stop();
  auto turn = std::async(std::launch::async, [&] { return session.run_turn(prompt, witness, interrupt.get_token()); });
  if (turn.wait_for(timeout) == std::future_status::timeout) interrupt.request_stop();
  require(turn.wait_for(prompt_limit) == std::future_status::ready, "the turn went on after it was interrupted");
  failure_of([&] {
    const TurnResult result = turn.get();
    require(result.status != TurnResult::Status::failed || !result.error.empty(), "a turn failed and gave no cause");
    require(result.status != TurnResult::Status::interrupted || interrupt.stop_requested(),
            "a turn says that it was interrupted, and was not");
  });
  witness.saw_tools();
}

struct Seat {
  Seat(Platform& platform, Harness& harness, const SandboxSpec& spec, bool pooled) : box(platform, spec) {
    const ModelRoute route{
        .name = "default", .model = "check", .url = box.visit.env.at("SANDMOAT_GATEWAY") + "/models/default"};
    Preparation preparation{.pooled = pooled};
    if (can(platform.examiner.descriptor(), "model")) preparation.models.push_back(route);
    session = harness.start(*box.visit.guest, preparation, {});
    require(session != nullptr, "`start` returned no session");
    for (int i = 0; pooled && i < 3; ++i) session->check({});
    Binding binding{.run = unique("run"), .env = box.visit.env, .model = preparation.models.empty() ? "" : route.name};
    binding.env["CHECK_SECRET"] = secret;
    session->bind(binding);
  }

  std::string secret = unique("secret");
  Box box;
  std::unique_ptr<HarnessSession> session;
};

}  // namespace

void examine_harness(Examiner& examiner) {
  std::unique_ptr<Platform> platform;
  std::unique_ptr<Harness> harness;
  std::array<std::unique_ptr<Seat>, 2> seats;
  const bool fits = examiner.promise("its files exist, and take no name of the host's", [&] {
    harness = make<Harness>(examiner);
    for (const auto& [name, path] : harness->files()) {
      require(!std::set<std::string>{"agent-browser", "bin", "guest", "support"}.contains(name), name + " is taken");
      require(::access(path.c_str(), R_OK) == 0, path + " cannot be read");
    }
  });
  if (!fits) return;
  const bool started = examiner.promise("it starts in two sandboxes at once, pooled and not, and takes a run", [&] {
    platform = std::make_unique<Platform>(examiner);
    at_once(2, [&](int i) {
      SandboxSpec spec = platform->spec({.cpu_millis = 1000, .memory = 2 * GiB});
      spec.files.merge(harness->files());
      return bool(seats.at(std::size_t(i)) = std::make_unique<Seat>(*platform, *harness, spec, i == 0));
    });
  });
  if (!started) return;
  const auto on_both = [&](const std::string& prompt, Duration timeout) {
    at_once(2, [&](int i) {
      Witness witness;
      return take_turn(*seats.at(std::size_t(i))->session, prompt, witness, timeout), true;
    });
  };
  Seat& seat = *seats[0];
  examiner.promise("turns follow each other, and each says how it ended", [&] {
    for (const char* prompt : {"echo hello", "exit 3"}) on_both(prompt, 1s);
  });
  examiner.promise("an interrupt stops a turn promptly, even before it has begun", [&] {
    for (const Duration timeout : {0ms, 500ms}) on_both("sleep 100", timeout);
  });
  examiner.promise("a tool that is refused does not run", [&] {
    Witness witness;
    witness.allows = false;
    take_turn(*seat.session, "touch /workspace/refused", witness, 1s);
    const bool has_tools = std::ranges::any_of(examiner.descriptor().capabilities,
                                               [](std::string_view name) { return name.starts_with("tool:"); });
    if (witness.saw_tools() || has_tools) require(seat.box.sh("test -e refused").status != 0, "it ran all the same");
  });
  examiner.promise("its saved state holds no variable's value, and another instance can take over with it", [&] {
    const std::string state = seat.session->saved_state();
    require(state.find(seat.secret) == std::string::npos, "the state holds a value of the run's environment");
    seat.session.reset();
    const auto heir = make<Harness>(examiner);
    const auto session = heir->attach(*seat.box.visit.guest, state);
    require(session != nullptr, "`attach` returned no session");
    Witness witness;
    take_turn(*session, "echo again", witness, 1s);
  });
  examiner.promise("a turn ends, and the session can be destroyed, once the sandbox is gone", [&] {
    platform->runtime->remove(seats[1]->box.sandbox.name);
    Witness witness;
    take_turn(*seats[1]->session, "echo gone", witness, 1s);
    seats[1].reset();
  });
}

}  // namespace sandmoat::conformance
