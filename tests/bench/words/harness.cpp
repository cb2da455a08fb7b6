// A harness whose agent answers each prompt with 1000 words, one delta for each, as fast as the host takes them.
#include <sandmoat/harness.hpp>

namespace {

using namespace sandmoat;

class WordsSession : public HarnessSession {
 public:
  void check(const std::stop_token& /*stop*/) override {}
  void bind(const Binding& /*binding*/) override {}
  [[nodiscard]] std::string saved_state() const override { return ""; }

  TurnResult run_turn(const std::string& /*prompt*/, TurnListener& listener,
                      const std::stop_token& /*interrupt*/) override {
    for (int i = 0; i < 1000; ++i) listener.delta("word ");
    return {.status = TurnResult::Status::succeeded};
  }
};

class WordsHarness : public Harness {
 public:
  WordsHarness(Host& /*host*/, const Settings& /*settings*/) {}

  std::unique_ptr<HarnessSession> start(Guest& /*guest*/, const Preparation& /*preparation*/,
                                        const std::stop_token& /*stop*/) override {
    return std::make_unique<WordsSession>();
  }
  std::unique_ptr<HarnessSession> attach(Guest& /*guest*/, const std::string& /*saved_state*/) override {
    return std::make_unique<WordsSession>();
  }
};

}  // namespace

const sandmoat::Descriptor sandmoat_plugin{
    .kind = Harness::kind,
    .name = "words",
    .version = "0.1.0",
    .summary = "Streams words",
    .create = construct<WordsHarness>,
};
