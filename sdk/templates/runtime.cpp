// A runtime that adds a rule to local-runtime: no sandbox has more than `max_memory`. For a platform of your own,
// replace the calls to `inner_`. <sandmoat/runtime.hpp> has the contract.
#include <sandmoat/runtime.hpp>

#include "bundled.hpp"

namespace {

using namespace sandmoat;

class MyRuntime : public Runtime {
 public:
  MyRuntime(Host& host, const Settings& settings)
      : max_memory_(settings.get<std::int64_t>("max_memory").value_or(8 * GiB)),
        inner_(bundled<Runtime>(host, "local-runtime")) {}

  [[nodiscard]] Resources settle(const Resources& wanted) const override {
    if (wanted.memory > max_memory_) throw Error(code::unsupported, "that `memory` is more than `max_memory`");
    return inner_->settle(wanted);
  }
  void start(RuntimeListener& listener) override { inner_->start(listener); }
  void fetch(const std::string& image, const std::function<void(std::string_view)>& progress,
             const std::stop_token& stop) override {
    inner_->fetch(image, progress, stop);
  }
  Sandbox create(const SandboxSpec& spec, const std::stop_token& stop) override { return inner_->create(spec, stop); }
  std::vector<std::string> list() override { return inner_->list(); }
  std::optional<Sandbox> inspect(const std::string& name) override { return inner_->inspect(name); }
  Pedigree pedigree(const std::string& project, const std::string& name) override {
    return inner_->pedigree(project, name);
  }
  std::optional<TokenReview> review(const std::string& token) override { return inner_->review(token); }
  void assign(const std::string& name, const Labels& labels, std::optional<Time> hard_deadline) override {
    inner_->assign(name, labels, hard_deadline);
  }
  void resize(const std::string& name, const Resources& resources) override { inner_->resize(name, resources); }
  std::optional<Usage> usage(const std::string& name) override { return inner_->usage(name); }
  void remove(const std::string& name) override { inner_->remove(name); }
  Fd connect(const std::string& name, Container container) override { return inner_->connect(name, container); }
  std::vector<Finding> diagnose() override { return inner_->diagnose(); }
  Interface* query(std::string_view name) override { return inner_->query(name); }

 private:
  std::int64_t max_memory_;
  std::unique_ptr<Runtime> inner_;
};

constexpr std::array settings{Setting{"max_memory", SettingType::size, "The most for one sandbox. Default: 8GiB."}};
constexpr std::array capabilities{"image"};
constexpr std::array weaker_modes{"no-cgroup", "shared-uid"};

}  // namespace

const sandmoat::Descriptor sandmoat_plugin{
    .kind = Runtime::kind,
    .name = "my-plugin",
    .version = "0.1.0",
    .summary = "Local sandboxes, with a bound on their memory",
    .settings = settings,
    .capabilities = capabilities,
    .weaker_modes = weaker_modes,
    .create = construct<MyRuntime>,
};
