// A store that wraps another, by default sqlite-store. It logs each identity that goes live. For a database of your
// own, derive from `Store`, and give the descriptor `create` in place of `wrap`. <sandmoat/store.hpp> has the contract.
#include <sandmoat/forwarding_store.hpp>

namespace {

using namespace sandmoat;

class MyEpochs : public ForwardingEpochStore {
 public:
  MyEpochs(Host& host, EpochStore& inner) : ForwardingEpochStore(inner), host_(host) {}

  bool activate(const Epoch& live) override {
    if (!inner_.activate(live)) return false;
    host_.log(LogLevel::info, live.run + " is live at " + live.address);
    return true;
  }

 private:
  Host& host_;
};

class MyStore : public ForwardingStore {
 public:
  MyStore(Host& host, const Settings& /*settings*/, std::unique_ptr<Store> inner)
      : ForwardingStore(std::move(inner)), epochs_(host, inner_->epochs()) {}

  EpochStore& epochs() override { return epochs_; }

 private:
  MyEpochs epochs_;
};

}  // namespace

const sandmoat::Descriptor sandmoat_plugin{
    .kind = Store::kind,
    .name = "my-plugin",
    .version = "0.1.0",
    .summary = "Logs the identities that go live in another store",
    .wrap = construct_wrapper<Store, MyStore>,
    .wraps = "sqlite-store",
};
