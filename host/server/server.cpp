#include "host/server/server.hpp"

#include <sandmoat/pause.hpp>

#include "host/config/state_folder.hpp"
#include "host/input/text.hpp"
#include "host/install/install.hpp"
#include "host/net/http.hpp"
#include "host/rest/api.hpp"
#include "host/rest/peers.hpp"
#include "host/server/front.hpp"
#include "host/server/live_config.hpp"
#include "host/server/service_manager.hpp"

namespace sandmoat::host {
namespace {

std::vector<AdminKey> admin_keys(const Config& config, const std::string& state_dir) {
  if (!config.admin_keys.empty()) return config.admin_keys;
  return {{generated_admin_key(state_dir), "admin"}};
}

// Where a client on this machine reaches the server.
std::string local_url(const Config& config, std::uint16_t port) {
  std::string host = config.listen.host;
  if (host == "0.0.0.0") host = "127.0.0.1";
  if (host == "::") host = "::1";
  return (config.tls ? "https://" : "http://") + Endpoint{host, port}.text();
}

// The API's certificate and key, which a reload or a change to their files replaces.
class ApiCertificate {
 public:
  void update(const Config& config) {
    const std::scoped_lock lock(mutex_);
    if (config.tls) pair_ = *config.tls;
  }
  KeyPair get() {
    const std::scoped_lock lock(mutex_);
    return pair_;
  }

 private:
  std::mutex mutex_;
  KeyPair pair_;
};

// A server that could start no run refuses to start at all.
void require_boundaries(Engine& engine) {
  for (const Finding& finding : engine.runtime().diagnose()) {
    if (finding.verdict == Finding::Verdict::failed) throw Error(code::unsupported, finding.detail);
    if (finding.verdict == Finding::Verdict::degraded) engine.telemetry().log(LogLevel::warning, finding.detail);
  }
}

// Fetches the templates' images and prepares the templates, in the background, so that other runs can start meanwhile.
std::jthread prepare_templates(Engine& engine) {
  return std::jthread([&engine, policy = engine.policy()](const std::stop_token& stop) {
    for (const auto& [name, base] : policy->templates) {
      try {
        if (!stop.stop_requested()) engine.preparer().complete({name, base}, stop);
      } catch (const std::exception& error) {
        if (!stop.stop_requested())
          engine.telemetry().log(LogLevel::error, "`templates." + name + "`: " + error.what());
      }
    }
  });
}

std::jthread retry_revocations(Engine& engine) {
  return std::jthread([&engine](const std::stop_token& stop) {
    while (pause(std::chrono::milliseconds(500), stop)) engine.projects().revocations().retry();
  });
}

// The API still answers meanwhile, so an administrator can change the timeout. Cancelling the drain ends the wait.
void drain(Engine& engine, Duration timeout) {
  core::Drainer& drainer = engine.runs().drainer();
  drainer.start(timeout, core::host_actor);
  core::DrainStatus status = drainer.status();
  engine.telemetry().log(LogLevel::info, "draining, with runs left: " + std::to_string(status.runs_left));
  while (status.ends_at && status.runs_left > 0) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    status = drainer.status();
  }
}

// Reloads, whether a signal or a caller asks for that, and keeps the templates prepared.
class Reloader {
 public:
  Reloader(Overrides overrides, Engine& engine) : overrides_(std::move(overrides)), engine_(engine) {}

  /// Until the result is destroyed, reloads go to `config`.
  [[nodiscard]] ScopeGuard open(LiveConfig& config) {
    const std::scoped_lock lock(mutex_);
    config_ = &config;
    preparing_ = prepare_templates(engine_);
    return ScopeGuard([this] {
      const std::scoped_lock closing(mutex_);
      config_ = nullptr;
      preparing_ = {};
    });
  }

  ReloadReport reload(const std::string& actor) {
    const std::scoped_lock lock(mutex_);
    if (config_ == nullptr) throw Error(code::unavailable, "the server is starting or stopping");
    preparing_ = {};
    ReloadReport report = config_->reload(overrides_, actor);
    preparing_ = prepare_templates(engine_);
    return report;
  }

 private:
  Overrides overrides_;
  Engine& engine_;
  std::mutex mutex_;
  LiveConfig* config_ = nullptr;
  std::jthread preparing_;
};

}  // namespace

void run_server(const Overrides& overrides, std::optional<Duration> drain_timeout, const FolderReader& read_folder,
                const std::function<ServerCommand()>& next_command) {
  Config config = load_config(overrides, Role::server);
  const HttpModule& http = load_module<HttpModule>();
  // The peers' port is bound first, since the engine may take runs over at once.
  Credentials peer_credentials;
  std::unique_ptr<HttpServer> peer_listener;
  if (const auto& at = config.peer_address) {
    peer_listener = http.listen(at->host, at->port, config.connection_timeout, [&] { return peer_credentials(); });
  }
  Engine engine(config, read_folder,
                config.peer_address ? Endpoint{config.peer_address->host, peer_listener->port()}.text() : "");
  require_boundaries(engine);
  Reloader reloader(overrides, engine);
  Front front(engine, config, std::bind_front(&Reloader::reload, &reloader));
  Api api(front.api_parts(), peer_listener != nullptr);
  const auto peers = std::move(peer_listener);  // It calls the API, so it must be destroyed first.
  ApiCertificate certificate;
  const auto server = http.listen(config.listen.host, config.listen.port, config.connection_timeout,
                                  config.tls ? Credentials([&] { return certificate.get(); }) : nullptr);
  LiveConfig live(config, Role::server, engine, [&](const Config& now) {
    front.set_admin_keys(admin_keys(now, config.state_dir));
    certificate.update(now);
  });
  config.document = {};  // It would keep the secrets that a reload takes out.
  ScopeGuard reloading = reloader.open(live);
  server->start(std::bind_front(&Api::handle, &api));
  if (peers) {
    peer_credentials = [&engine] { return engine.authority().server(peer_name(engine.id())); };
    peers->start(std::bind_front(&Api::handle_from_peer, &api));
  }

  const std::string url = local_url(config, server->port());
  Fd announcement = announce_server(config.state_dir, url);
  if (!announcement) {
    engine.telemetry().log(LogLevel::warning,
                           "commands on this state folder find another server; reach this one with --server");
  }
  if (config.admin_keys.empty()) {
    engine.telemetry().log(LogLevel::info, "the admin key is in " + config.state_dir + "/admin.key");
  }
  engine.telemetry().log(LogLevel::info, "listening on " + url.substr(0, url.find("//") + 2) +
                                             Endpoint{config.listen.host, server->port()}.text());
  announce_ready_to_systemd();

  const std::jthread revoking = retry_revocations(engine);
  while (next_command() == ServerCommand::reload) reloader.reload(core::host_actor);
  reloading.reset();
  if (drain_timeout) drain(engine, *drain_timeout);
  engine.telemetry().log(LogLevel::info, "stopping");
  announcement.reset();
  if (peers) {
    // With these ports closed, a call waits at another replica until that one has taken this one's runs over.
    server->close();
    peers->close();
  }
  engine.stop();
  if (const auto keys = engine.projects().revocations().retry(); !keys.empty()) {
    engine.telemetry().log(LogLevel::error,
                           "the store never took these revocations, so repeat them: " + join(keys, ", "));
  }
}

}  // namespace sandmoat::host
