#include "cli/check_broker.hpp"

#include <map>
#include <mutex>

#include <sandmoat/digest.hpp>

#include "host/install/install.hpp"
#include "host/server/exits.hpp"

namespace sandmoat::cli {
namespace {

std::unique_ptr<Store> open_scratch_store(Host& host) {
  const host::ConfiguredPlugin sqlite{.plugin = host::catalogue().load({.source = "sqlite-store"}, Store::kind)};
  return sqlite.create<Store>(host);
}

class CheckBroker : public conformance::Broker {
 public:
  CheckBroker(Host& host, Runtime& runtime, host::Authority& authority, SidecarOpener open_sidecar)
      : open_sidecar_(std::move(open_sidecar)),
        store_(open_scratch_store(host)),
        broker_({host, runtime, *store_, policy_}) {
    host::BrokerServer::Handlers handlers;
    handlers.project_of = [](const HttpRequest& /*request*/, const std::string& /*source*/) { return std::string(); };
    handlers.answer = [this](const HttpRequest& request, const std::string& source) {
      remember_token(request);
      return host::answer_sidecar(broker_, request, source);
    };
    server_ = host::load_module<host::IdentityModule>().serve_broker(authority, std::move(handlers));
  }

  std::string open(const SandboxSpec& spec) override {
    core::Run run;
    run.id = run.sandbox = spec.name;
    run.project = spec.project;
    return broker_.open(run);
  }

  void accept(Fd connection, const std::string& address) override { server_->accept(std::move(connection), address); }

  void deliver(const std::string& sandbox, const std::string& bootstrap) override {
    open_sidecar_(sandbox)->attest({sandbox, bootstrap}, {});
  }

  std::optional<Epoch> epoch(const std::string& bootstrap) override {
    return store_->epochs().find(sha256_hex(bootstrap));
  }

  std::string token_of(const std::string& sandbox) override {
    const std::scoped_lock lock(mutex_);
    return tokens_[sandbox];
  }

 private:
  void remember_token(const HttpRequest& request) {
    const std::string& authorization = request.headers.at("authorization");
    const std::scoped_lock lock(mutex_);
    tokens_[request.headers.at("sandmoat-sandbox")] = authorization.substr(authorization.find(' ') + 1);
  }

  SidecarOpener open_sidecar_;
  std::unique_ptr<Store> store_;
  core::CurrentPolicy policy_;
  core::Broker broker_;
  std::mutex mutex_;
  std::map<std::string, std::string> tokens_;
  std::unique_ptr<host::BrokerServer> server_;  // It calls the members above, so it is destroyed first.
};

}  // namespace

std::unique_ptr<conformance::Broker> make_check_broker(Host& host, Runtime& runtime, host::Authority& authority,
                                                       SidecarOpener open_sidecar) {
  return std::make_unique<CheckBroker>(host, runtime, authority, std::move(open_sidecar));
}

}  // namespace sandmoat::cli
