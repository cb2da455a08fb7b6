#include <array>

#include <sandmoat/harness.hpp>

namespace sandmoat::shell {
namespace {

constexpr std::size_t max_answer = 256 * KiB;

// The script comes on stdin, since an argument can hold only 128 KiB. It is read whole before it starts, so that a
// command in it which reads its input cannot eat the rest.
constexpr const char* run_stdin = R"sh(eval "$(cat)")sh";

class ShellSession : public HarnessSession {
 public:
  ShellSession(Guest& guest, std::string shell) : guest_(guest), shell_(std::move(shell)) {}

  // Each turn is a new process, which gets the run's environment from the guest.
  void check(const std::stop_token& /*stop*/) override {}
  void bind(const Binding& /*binding*/) override {}
  [[nodiscard]] std::string saved_state() const override { return shell_; }

  TurnResult run_turn(const std::string& prompt, TurnListener& listener, const std::stop_token& interrupt) override {
    const ProcessId script = guest_.start({.argv = {shell_, "-c", run_stdin}, .merge_stderr = true});
    TurnResult result;
    try {
      guest_.write_input(script, prompt, interrupt);
      guest_.close_input(script);
      follow(script, listener, interrupt, result.text);
      result.exit_code = guest_.wait(script, interrupt).exit_code;
    } catch (const Error&) {
      if (!interrupt.stop_requested()) throw;
    }
    try {
      guest_.forget(script);
    } catch (const Error& error) {
      // The end of a run takes its script with it, and must not cost the turn its answer.
      if (error.code() != code::run_ended) throw;
    }
    if (!result.text.empty()) listener.message(result.text);
    if (!result.exit_code) {
      result.status = TurnResult::Status::interrupted;
    } else if (*result.exit_code == 0) {
      result.status = TurnResult::Status::succeeded;
    } else {
      result.error = "the script exited with status " + std::to_string(*result.exit_code);
    }
    return result;
  }

 private:
  // Passes on all of the output, and keeps its end as the answer.
  void follow(ProcessId script, TurnListener& listener, const std::stop_token& interrupt, std::string& answer) {
    const auto output = guest_.output(script, Channel::out, 0, interrupt);
    std::string buffer(32 * KiB, '\0');
    while (const std::size_t size = output->read(buffer)) {
      listener.delta({buffer.data(), size});
      answer.append(buffer, 0, size);
      if (answer.size() > max_answer) answer.erase(0, answer.size() - max_answer);
    }
  }

  Guest& guest_;
  std::string shell_;
};

class ShellHarness : public Harness {
 public:
  ShellHarness(Host& /*host*/, const Settings& settings) : shell_(settings.get<std::string>("shell").value_or("sh")) {}

  std::unique_ptr<HarnessSession> start(Guest& guest, const Preparation& /*preparation*/,
                                        const std::stop_token& /*stop*/) override {
    return std::make_unique<ShellSession>(guest, shell_);
  }
  std::unique_ptr<HarnessSession> attach(Guest& guest, const std::string& saved_state) override {
    // The dead host's turn is recorded as interrupted, so its script must not go on unseen.
    for (const ProcessStatus& process : guest.list()) {
      if (process.argv == std::vector<std::string>{saved_state, "-c", run_stdin}) guest.forget(process.id);
    }
    return std::make_unique<ShellSession>(guest, saved_state);
  }

 private:
  std::string shell_;
};

constexpr std::array settings{Setting{"shell", SettingType::text, "The shell, inside the sandbox. Default: sh."}};

}  // namespace
}  // namespace sandmoat::shell

const sandmoat::Descriptor sandmoat_plugin{
    .kind = sandmoat::Harness::kind,
    .name = "harness-shell",
    .version = SANDMOAT_VERSION,
    .summary = "Runs each prompt as a shell script, with no model",
    .settings = sandmoat::shell::settings,
    .create = sandmoat::construct<sandmoat::shell::ShellHarness>,
};
