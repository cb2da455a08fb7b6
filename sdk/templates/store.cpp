// A store that adds to sqlite-store: it logs each identity that goes live. For a database of your own, implement
// `RunStore` and `ProjectStore` too, and replace the calls to `inner_`. <sandmoat/store.hpp> has the contract.
#include <sandmoat/store.hpp>

#include "bundled.hpp"

namespace {

using namespace sandmoat;

class MyEpochs : public EpochStore {
 public:
  MyEpochs(Host& host, EpochStore& inner) : host_(host), inner_(inner) {}

  void open(const Epoch& pending) override { inner_.open(pending); }
  std::optional<Epoch> find(const std::string& bootstrap_hash) override { return inner_.find(bootstrap_hash); }
  std::optional<Epoch> live_at(const std::string& address) override { return inner_.live_at(address); }
  bool activate(const Epoch& live) override {
    if (!inner_.activate(live)) return false;
    host_.log(LogLevel::info, live.run + " is live at " + live.address);
    return true;
  }
  bool renew(const std::string& token_hash, const std::string& address, Time now, Time until) override {
    return inner_.renew(token_hash, address, now, until);
  }
  void revoke(const std::string& run, Time now) override { inner_.revoke(run, now); }
  std::optional<Time> last_revocation(const std::string& address) override { return inner_.last_revocation(address); }

 private:
  Host& host_;
  EpochStore& inner_;
};

class MyStore : public Store {
 public:
  MyStore(Host& host, const Settings& /*settings*/)
      : inner_(bundled<Store>(host, "sqlite-store")), epochs_(host, inner_->epochs()) {}

  RunStore& runs() override { return inner_->runs(); }
  EpochStore& epochs() override { return epochs_; }
  ProjectStore& projects() override { return inner_->projects(); }
  void prune(Time before, Time now) override { inner_->prune(before, now); }
  ScopeGuard watch(Watcher watcher) override { return inner_->watch(std::move(watcher)); }
  std::string id() override { return inner_->id(); }
  void check() override { inner_->check(); }
  Interface* query(std::string_view name) override { return inner_->query(name); }

 private:
  std::unique_ptr<Store> inner_;
  MyEpochs epochs_;
};

}  // namespace

const sandmoat::Descriptor sandmoat_plugin{
    .kind = Store::kind,
    .name = "my-plugin",
    .version = "0.1.0",
    .summary = "SQLite, with a log of identities",
    .create = construct<MyStore>,
};
