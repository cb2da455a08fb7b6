// A harness that takes each prompt as one shell command, which is a call of the tool `bash`.
// <sandmoat/harness.hpp> has the contract.
#include <sandmoat/harness.hpp>

namespace {

using namespace sandmoat;

class MySession : public HarnessSession {
 public:
  explicit MySession(Guest& guest) : guest_(guest) {}

  void check(const std::stop_token& /*stop*/) override { guest_.list(); }
  void bind(const Binding& /*binding*/) override {}
  [[nodiscard]] std::string saved_state() const override { return ""; }

  TurnResult run_turn(const std::string& prompt, TurnListener& listener, const std::stop_token& interrupt) override {
    const ToolCall call{"call-" + std::to_string(++calls_), "bash", prompt, {"bash"}, interrupt};
    if (const Permission permission = listener.tool_started(call); !permission.allowed) {
      listener.tool_finished(call.id, false, permission.message);
      if (permission.interrupted) return {.status = TurnResult::Status::interrupted};
      return {.error = "the command was refused: " + permission.message};
    }
    const TurnResult result = run(prompt, interrupt);
    listener.tool_finished(call.id, result.status == TurnResult::Status::succeeded, result.text);
    if (!result.text.empty()) listener.message(result.text);
    return result;
  }

 private:
  TurnResult run(const std::string& command, const std::stop_token& interrupt) {
    const ProcessId process = guest_.start({.argv = {"sh", "-c", command}, .merge_stderr = true});
    TurnResult result;
    try {
      guest_.close_input(process);
      result.text = read_all(guest_.output(process, Channel::out, 0, interrupt).get(), 1, "the output");
      result.exit_code = guest_.wait(process, interrupt).exit_code;
      if (result.exit_code == 0) result.status = TurnResult::Status::succeeded;
      if (result.exit_code != 0) result.error = "the command failed";
    } catch (const Error& error) {
      if (interrupt.stop_requested()) result.status = TurnResult::Status::interrupted;
      result.error = error.what();
    }
    guest_.forget(process);
    return result;
  }

  Guest& guest_;
  int calls_ = 0;
};

class MyHarness : public Harness {
 public:
  MyHarness(Host& /*host*/, const Settings& /*settings*/) {}

  std::unique_ptr<HarnessSession> start(Guest& guest, const Preparation& /*preparation*/,
                                        const std::stop_token& /*stop*/) override {
    return std::make_unique<MySession>(guest);
  }
  std::unique_ptr<HarnessSession> attach(Guest& guest, const std::string& /*saved_state*/) override {
    return std::make_unique<MySession>(guest);
  }
};

constexpr std::array capabilities{"tool:bash"};

}  // namespace

const sandmoat::Descriptor sandmoat_plugin{
    .kind = Harness::kind,
    .name = "my-plugin",
    .version = "0.1.0",
    .summary = "Runs each prompt as a command, under the tool policy",
    .capabilities = capabilities,
    .create = construct<MyHarness>,
};
