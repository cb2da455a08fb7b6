#include "host/engine.hpp"

#include "core/json.hpp"
#include "core/secrets.hpp"
#include "host/api/present.hpp"
#include "host/config/install.hpp"
#include "host/state_folder.hpp"

namespace sandmoat::host {
namespace {

using namespace std::chrono_literals;

std::unique_ptr<Store> open_store(const Config& config, Host& host) {
  prepare_state_folder(config.state_dir);
  return config.store.create<Store>(host);
}

}  // namespace

std::string PluginHost::helper_dir() const { return host::helper_dir(); }

void check_templates(const Config& config, const Runtime& runtime) {
  for (const auto& [name, base] : config.policy.templates) {
    try {
      core::resolve({}, base, runtime);
    } catch (const Error& error) {
      throw Error(error.code(), config.file + ": `templates." + name + "`: " + error.what());
    }
  }
}

Engine::Engine(const Config& config)
    : host_(config),
      id_(core::random_name("host-")),
      store_(open_store(config, host_)),
      runtime_(config.runtime.create<Runtime>(host_)),
      tasks_([this](const std::string& error) { host_.log(LogLevel::error, error); }),
      journal_(store_->runs(), host_, [this](const Event& event) { observe(event); }),
      workloads_({*runtime_, harnesses_, runs_, journal_, tasks_, config.guest_timeout}),
      runs_({id_, host_, *runtime_, store_->runs(), journal_, workloads_, tasks_}) {
  for (const auto& [name, harness] : config.harnesses) harnesses_[name] = harness.create<Harness>(host_);
  reload(config);
  store_->runs().join(id_);
  runtime_->start([this](const Loss& loss) { runs_.sandbox_lost(loss); });
  tasks_.post([this] { runs_.reconcile(); });
  timers_.push_back(tasks_.every(50ms, [this] { runs_.tick(); }));
  timers_.push_back(tasks_.every(config.guest_timeout / Workloads::pulses_per_timeout, [this] { workloads_.pulse(); }));
  timers_.push_back(tasks_.every(10s, [this] { runs_.reconcile(); }));
}

Engine::~Engine() {
  stop();
  runtime_.reset();  // It reports to `runs_`, so it goes first.
  tasks_.drain();
}

void Engine::stop() {
  timers_.clear();
  runs_.shutdown();
  tasks_.drain();
}

void Engine::reload(const Config& config) {
  check_templates(config, *runtime_);
  for (const auto& [name, base] : config.policy.templates) {
    if (!harnesses_.contains(base.harness)) {
      throw Error(code::unsupported, "the harness " + base.harness + " is new, and needs a restart");
    }
  }
  const std::scoped_lock lock(mutex_);
  policy_ = std::make_shared<core::Policy>(config.policy);
}

std::shared_ptr<const core::Policy> Engine::policy() {
  const std::scoped_lock lock(mutex_);
  return policy_;
}

void Engine::observe(const Event& event) {
  hub_.publish(event.run);
  if (event.type == "state") {
    const Json data = Json::parse(event.data);
    if (data.at("state") == "revoked") telemetry().count("runs_ended", {{"reason", data.value("end_reason", "")}});
  }
  const LogLevel level = event.type == "message.delta" ? LogLevel::debug : LogLevel::info;
  if (telemetry().logs(level)) telemetry().log(level, "event", present(event));
}

}  // namespace sandmoat::host
