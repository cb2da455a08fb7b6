// A policy that wants a label on every run. <sandmoat/policy.hpp> has the contract. To see outgoing requests too,
// override `inspection`.
#include <sandmoat/policy.hpp>

namespace {

using namespace sandmoat;

class MyPolicy : public PolicyHook {
 public:
  MyPolicy(Host& /*host*/, const Settings& settings) : label_(settings.get<std::string>("label").value_or("team")) {}

  void start(HttpClient& /*client*/) override {}

  PolicyVerdict decide(const PolicyQuestion& question, const std::stop_token& /*stop*/) override {
    if (question.action != PolicyQuestion::Action::create_run || question.run.labels.contains(label_))
      return {true, ""};
    return {false, "every run needs the label " + label_};
  }

 private:
  std::string label_;
};

constexpr std::array settings{Setting{"label", SettingType::text, "The label that runs need. Default: team."}};

}  // namespace

const sandmoat::Descriptor sandmoat_plugin{
    .kind = PolicyHook::kind,
    .name = "my-plugin",
    .version = "0.1.0",
    .summary = "Refuses a run that lacks a label",
    .settings = settings,
    .create = construct<MyPolicy>,
};
