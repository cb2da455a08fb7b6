#include "host/config/secret_sources.hpp"

#include <iostream>
#include <mutex>

#include "core/failures.hpp"
#include "core/rules.hpp"
#include "host/input/text.hpp"
#include "host/install/install.hpp"
#include "host/net/http.hpp"

namespace sandmoat::host {

class SecretSources::EarlyHost : public Host {
 public:
  [[nodiscard]] Time now() const override { return system_now(); }
  void log(LogLevel level, std::string_view message) override {
    const std::scoped_lock lock(mutex);
    if (real != nullptr) return real->log(level, message);
    if (level >= LogLevel::warning) std::cerr << "sandmoat: " + printable(message) + "\n";
  }
  void count(const std::string& name, const Labels& labels, double amount) override {
    const std::scoped_lock lock(mutex);
    if (real != nullptr) real->count(name, labels, amount);
  }
  [[nodiscard]] std::string state_dir() const override { return folder; }
  [[nodiscard]] std::string helper_dir() const override { return host::helper_dir(); }
  [[nodiscard]] bool accepted(const std::string& /*mode*/) const override { return false; }
  [[nodiscard]] bool sandboxes_are_remote() const override { return false; }
  [[nodiscard]] const Matcher& matcher() const override { return core::matcher(); }

  std::mutex mutex;
  Host* real = nullptr;
  std::string folder;
};

SecretSources::SecretSources() : host_(std::make_unique<EarlyHost>()) {}

SecretSources::~SecretSources() = default;

void SecretSources::add(const ConfiguredPlugin& source, const std::string& state_dir, const Network& network) {
  if (!client_) {
    host_->folder = state_dir;
    client_ = load_module<HttpModule>().outbound(network);
  }
  auto plugin = source.create<SecretSource>(*host_);
  plugin->start(*client_);
  sources_.emplace(source.plugin.name(), std::move(plugin));
}

void SecretSources::report_to(Host* host) {
  const std::scoped_lock lock(host_->mutex);
  host_->real = host;
}

FetchedSecret SecretSources::fetch(const SecretReference& reference, const std::stop_token& stop) {
  const auto source = sources_.find(reference.name);
  if (source == sources_.end()) {
    std::string running;
    for (const auto& [name, plugin] : sources_) running += (running.empty() ? "" : ", ") + name;
    throw Error(source_not_running, "comes from " + quote(reference.name) +
                                        ", which is not running. Name it in `plugins.secrets`; that needs a restart" +
                                        (running.empty() ? "" : ". These are running: " + running));
  }
  FetchedSecret fetched;
  if (const auto failure = core::error_from([&] { fetched = source->second->fetch(reference.parameters, stop); })) {
    throw Error(failure->code(), "cannot be read from " + reference.text() + ": " + failure->what());
  }
  fetched.value = checked_secret(fetched.value, reference);
  if (fetched.good_for <= Duration()) throw Error(code::invalid, "has expired already in " + reference.text());
  return fetched;
}

}  // namespace sandmoat::host
