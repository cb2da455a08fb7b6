// A runtime that wraps another, by default local-runtime. It adds a rule, that no sandbox has more than `max_memory`,
// and logs each sandbox. For a platform of your own, derive from `Runtime`, and give the descriptor `create` in place
// of `wrap`. <sandmoat/runtime.hpp> has the contract.
#include <sandmoat/forwarding_runtime.hpp>

namespace {

using namespace sandmoat;

class MyRuntime : public ForwardingRuntime {
 public:
  MyRuntime(Host& host, const Settings& settings, std::unique_ptr<Runtime> inner)
      : ForwardingRuntime(std::move(inner)),
        host_(host),
        max_memory_(settings.get<std::int64_t>("max_memory").value_or(8 * GiB)) {}

  [[nodiscard]] Resources settle(const Resources& wanted) const override {
    if (wanted.memory > max_memory_) throw Error(code::unsupported, "that `memory` is more than `max_memory`");
    return inner_->settle(wanted);
  }
  Sandbox create(const SandboxSpec& spec, const std::stop_token& stop) override {
    host_.log(LogLevel::info, "making " + spec.name + " for " + spec.project);
    return inner_->create(spec, stop);
  }

 private:
  Host& host_;
  std::int64_t max_memory_;
};

constexpr std::array settings{Setting{"max_memory", SettingType::size, "The most for one sandbox. Default: 8GiB."}};

}  // namespace

const sandmoat::Descriptor sandmoat_plugin{
    .kind = Runtime::kind,
    .name = "my-plugin",
    .version = "0.1.0",
    .summary = "Bounds the memory of another runtime's sandboxes",
    .settings = settings,
    .wrap = construct_wrapper<Runtime, MyRuntime>,
    .wraps = "local-runtime",
};
