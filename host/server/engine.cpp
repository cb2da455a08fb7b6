#include "host/server/engine.hpp"

#include "host/config/state_folder.hpp"
#include "host/install/install.hpp"
#include "host/kept/storage_module.hpp"
#include "host/server/split_store.hpp"

namespace sandmoat::host {
namespace {

using namespace std::chrono_literals;

std::unique_ptr<Store> open_store(const Config& config, Host& host) {
  prepare_state_folder(config.state_dir);
  auto store = config.store.create<Store>(host);
  if (!config.epoch_store) return store;
  return std::make_unique<SplitStore>(std::move(store), config.epoch_store->create<EpochKeeper>(host));
}

std::function<std::unique_ptr<storage::Storage>()> storage_opener(const Config& config, HttpClient& client,
                                                                  Host& host) {
  if (!config.storage) return nullptr;
  return [&client, &host, settings = *config.storage] {
    return load_module<StorageModule>().open(settings, client, host);
  };
}

}  // namespace

std::string PluginHost::helper_dir() const { return host::helper_dir(); }

Policies::Entry make_policy(const ConfiguredPlugin& policy, const Config& config, Host& host) {
  Policies::Entry entry(policy.plugin.name(), policy.create<PolicyHook>(host));
  if (!entry.hosts.empty() && !config.egress.plugin.can("inspect")) {
    throw Error(code::unsupported, "the policy " + entry.name + " names hosts, but the gateway " +
                                       config.egress.plugin.name() + " cannot show it their requests");
  }
  return entry;
}

void check_templates(core::Policy policy, const std::string& file, const Runtime& runtime) {
  policy.unreadable.clear();  // A key that cannot be read fails only the run that asks for it.
  for (const auto& [name, base] : policy.templates) {
    try {
      core::admit({.id = "check", .template_name = name}, {}, policy, runtime, Time());
    } catch (const Error& error) {
      throw Error(error.code(), file + ": `templates." + name + "`: " + error.what());
    }
  }
}

Engine::Engine(const Config& config, FolderReader read_folder, const std::string& peer_address)
    : host_(config),
      store_(open_store(config, host_)),
      runtime_(config.runtime.create<Runtime>(host_)),
      durable_(config.runtime.plugin.can("durable")),
      services_(config, host_),
      workers_([this](const std::exception_ptr& failure) {
        if (const auto error = core::error_from([&] { std::rethrow_exception(failure); })) {
          host_.log(LogLevel::error, error->what());
        }
      }),
      deliveries_(config, host_, *store_),
      journal_(store_->runs(), host_, tasks_, [this](const Event& event) { observe(event); }),
      kept_({id_, host_, *store_, journal_, projects_, policy_, storage_opener(config, services_, host_)}),
      preparer_({id_,
                 {{host_, *store_, runs_, [this](const std::string& sandbox) { return workloads_.guest_of(sandbox); }},
                  *runtime_,
                  kept_,
                  policy_,
                  config.file},
                 workers_,
                 std::move(read_folder)}),
      workloads_({std::bind_front(&Engine::connect, this), host_, store_->runs(), harnesses_, runs_, journal_, workers_,
                  policy_, projects_, hub_, kept_, preparer_, config.guest_timeout}),
      exits_(config, host_, gate_, broker_) {
  if (host_.sandboxes_are_remote()) links_ = load_module<IdentityModule>().link_guests(authority());
  policy_.set({.identity = config.policy.identity});
  for (const auto& [name, harness] : config.harnesses) harnesses_[name] = harness.create<Harness>(host_);
  for (const ConfiguredPlugin& policy : config.policies) policies_.add(make_policy(policy, config, host_), services_);
  reload(config);
  store_->runs().join(id());
  if (!config.policy.embedded) store_->runs().publish(id(), peer_address);
  deliveries_.start(id(), services_);
  runtime_->start(*this);
  watch_ = store_->watch([this](const std::string& project, const std::string& run, bool changed) {
    if (changed) callers_.refresh(run);
    hub_.publish(project, run);
  });
  workers_.post(Pool::removals, "", [this] { runs_.reconcile(); });
  timers_.push_back(workers_.every(50ms, [this] { runs_.tick(); }));
  timers_.push_back(
      workers_.every(config.guest_timeout / Workloads::pulses_per_timeout, [this] { workloads_.pulse(); }));
  timers_.push_back(
      workers_.every(1s, [this] { core::attempt(host_, "saving usage", [this] { runs_.save_usage(); }); }));
  timers_.push_back(workers_.every(10s, [this] {
    gate_.catch_up();
    runs_.reconcile();
  }));
  timers_.push_back(
      workers_.every(10s, [this] { core::attempt(host_, "removing what has expired", [this] { kept_.sweep(); }); }));
  if (!config.policy.embedded) timers_.push_back(workers_.every(1s, [this] { workloads_.store_output(); }));
  if (durable_) {
    timers_.push_back(workers_.every(500ms, [this] {
      try {
        runs_.adopt_orphans();
      } catch (const Error& error) {
        host_.log(LogLevel::debug, error.what());  // `reconcile` reports it, less often.
      }
    }));
  }
  timers_.push_back(workers_.every(1h, [this] { renew_trust(); }));
}

Engine::~Engine() {
  {
    const std::scoped_lock lock(closing_);
    closed_ = true;
  }
  stop();
  if (const std::size_t lost = journal_.deferred(); lost > 0) {
    host_.log(LogLevel::error, "stopping with events that the store has not taken: " + std::to_string(lost));
  }
  exits_.close();
  gate_.catch_up();  // This is the last chance for tokens that the store could not count. It logs a failure.
  runtime_.reset();  // It calls this object, so it goes first.
}

Fd Engine::connect(const std::string& sandbox, Container container, std::shared_ptr<GuestKey> key) {
  Fd connection = runtime_->connect(sandbox, container);
  return links_ ? links_->secure(std::move(connection), std::move(key)) : std::move(connection);
}

void Engine::lost(const Loss& loss) {
  const std::scoped_lock lock(closing_);
  if (!closed_) runs_.sandbox_lost(loss);
}

void Engine::stop() {
  runs_.shutdown(durable_);  // This comes first, since a timer may be waiting for the store.
  preparer_.stop();
  timers_.clear();
  watch_.reset();
  workers_.drain();
  deliveries_.stop();
}

void Engine::reload(const Config& config) {
  for (const auto& [name, base] : config.policy.templates) {
    if (!harnesses_.contains(base.harness)) {
      throw Error(code::unsupported, "the harness " + base.harness + " is new, and needs a restart");
    }
  }
  const std::scoped_lock lock(reloading_);
  core::Policy policy = config.policy;
  policy.identity = policy_->identity;  // Living sandboxes were built for it.
  policy.durable = durable_;
  policies_.name_inspected_hosts(policy);
  if (!kept_.is_available()) policy.storage.keep_output = 0;
  take_declarations(services(), config.file, policy);
  policy.remote = host_.sandboxes_are_remote();
  for (const auto& [name, harness] : harnesses_) {
    policy.harnesses[name].files = harness->files();
    policy.harnesses[name].profile = harness->profile();
  }
  check_templates(policy, config.file, *runtime_);
  if (const std::string browser = helper_dir() + "/agent-browser";
      !policy.remote && ::access(browser.c_str(), X_OK) == 0) {
    policy.files["agent-browser"] = browser;
  }
  exits_.set_trust(policy);
  policy_.set(std::move(policy));
}

void Engine::take_secrets(const core::Policy& from) {
  const std::scoped_lock lock(reloading_);
  core::Policy policy = *policy_.get();
  policy.credentials = from.credentials;
  policy.models = from.models;
  policy.upstreams = from.upstreams;
  policy.unreadable = from.unreadable;
  policy_.set(std::move(policy));
}

void Engine::renew_trust() {
  const std::scoped_lock lock(reloading_);
  core::Policy policy = *policy_.get();
  exits_.set_trust(policy);
  policy_.set(std::move(policy));
}

void Engine::observe(const Event& event) {
  hub_.publish(event.project, event.run);
  telemetry().log_event(event);
}

}  // namespace sandmoat::host
