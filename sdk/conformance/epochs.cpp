#include "epochs.hpp"

#include <sandmoat/epochs.hpp>

namespace sandmoat::conformance {
namespace {

// Opens an epoch, and returns it as it would be once live.
Epoch open_at(const ExaminedEpochs& examined, const std::string& address, Time expires_at = then + 1min) {
  Epoch epoch{.bootstrap_hash = unique("hash"),
              .run = examined.start_run(),
              .project = "check",
              .sandbox = unique("sandbox"),
              .expires_at = expires_at};
  examined.epochs.open(epoch);
  epoch.state = Epoch::State::live;
  epoch.uid = unique("uid");
  epoch.address = address;
  epoch.token_hash = unique("token");
  return epoch;
}

Epoch make_live(const ExaminedEpochs& examined, Time expires_at = then + 1min) {
  Epoch epoch = open_at(examined, unique("address"), expires_at);
  require(examined.epochs.activate(epoch), "an epoch did not become live");
  return epoch;
}

// One call may leave some for the next, but the suites make far fewer records than this makes calls.
bool is_pruned(const ExaminedEpochs& examined, const Epoch& epoch, Time before) {
  for (int call = 0; call < 500; ++call) {
    examined.prune(before);
    if (!examined.epochs.find(epoch.bootstrap_hash)) return true;
  }
  return false;
}

auto fields_of(const Epoch& e) {
  return std::tie(e.bootstrap_hash, e.run, e.project, e.sandbox, e.state, e.expires_at, e.uid, e.address, e.token_hash);
}

void examine_identities(Examiner& examiner, const ExaminedEpochs& examined) {
  EpochStore& epochs = examined.epochs;
  examiner.promise("an epoch comes back as it was opened, and then as it became live", [&] {
    Epoch epoch = open_at(examined, unique("address"));
    const Epoch pending{epoch.bootstrap_hash,  epoch.run,       epoch.project, epoch.sandbox,
                        Epoch::State::pending, epoch.expires_at};
    require(fields_of(present(epochs.find(epoch.bootstrap_hash), "the epoch")) == fields_of(pending),
            "the pending epoch differs");
    epoch.expires_at += 1ms;
    require(epochs.activate(epoch), "it did not become live");
    require(fields_of(present(epochs.find(epoch.bootstrap_hash), "the epoch")) == fields_of(epoch) &&
                fields_of(present(epochs.live_at(epoch.address), "the live epoch")) == fields_of(epoch),
            "the live epoch differs");
    epoch.bootstrap_hash = unique("hash");
    epoch.address = unique("address");
    require(!epochs.activate(epoch) && !epochs.find(epoch.bootstrap_hash), "it has an epoch that was never opened");
  });
  examiner.promise("one address has at most one live epoch", [&] {
    for (int round = 0; round < 5; ++round) {
      const std::string address = unique("address");
      std::vector<Epoch> rivals(crowd);
      for (Epoch& rival : rivals) rival = open_at(examined, address);
      const int won = at_once(crowd, [&](int i) { return epochs.activate(rivals.at(std::size_t(i))); });
      const auto live = std::ranges::count_if(rivals, [&](const Epoch& rival) {
        return present(epochs.find(rival.bootstrap_hash), "an epoch").state == Epoch::State::live;
      });
      require(won == 1 && live == 1, std::to_string(std::max<long>(won, live)) + " became live at one address");
      require(present(epochs.live_at(address), "the live epoch").state == Epoch::State::live, "`live_at` is wrong");
    }
  });
  examiner.promise("a bootstrap value works once", [&] {
    const Epoch epoch = open_at(examined, "");
    const int won = at_once(crowd, [&](int) {
      Epoch copy = epoch;
      copy.address = unique("address");
      copy.token_hash = unique("token");
      return epochs.activate(copy);
    });
    require(won == 1, "it worked " + std::to_string(won) + " times");
  });
  examiner.promise("a lease is renewed only with its token, from its address and in time", [&] {
    const Epoch epoch = open_at(examined, unique("address"));
    require(epochs.activate(epoch), "it did not become live");
    require(!epochs.renew("another", epoch.address, then, then + 1h), "another token renewed it");
    require(!epochs.renew(epoch.token_hash, "another", then, then + 1h), "another address renewed it");
    require(!epochs.renew(epoch.token_hash, epoch.address, then + 2min, then + 1h), "it was renewed too late");
    require(epochs.renew(epoch.token_hash, epoch.address, then, then + 1h), "a good renewal was refused");
    require(present(epochs.live_at(epoch.address), "the epoch").expires_at == then + 1h, "the lease is not longer");
  });
  examiner.promise("a revoked epoch never comes back, and frees its address", [&] {
    const Epoch live = open_at(examined, unique("address"));
    const Epoch pending = open_at(examined, unique("address"));
    require(epochs.activate(live) && !epochs.last_revocation(live.address), "it did not start out live");
    for (const Epoch& epoch : {live, pending, live}) {
      epochs.revoke(epoch.run, then);
      require(!epochs.activate(epoch) && !epochs.renew(epoch.token_hash, epoch.address, then, then + 1h) &&
                  !epochs.live_at(epoch.address),
              "it came back");
    }
    require(epochs.last_revocation(live.address) == then, "`last_revocation` does not have it");
    require(epochs.activate(open_at(examined, live.address)), "its address cannot be used again");
  });
}

}  // namespace

void examine_epochs(Examiner& examiner, const ExaminedEpochs& examined) {
  examine_identities(examiner, examined);
  examiner.promise("`prune` takes the epochs that were revoked long ago, and no others", [&] {
    EpochStore& epochs = examined.epochs;
    const auto revoked_at = [&](Time at) {
      Epoch epoch = make_live(examined);
      epochs.revoke(epoch.run, at);
      examined.finish_run(epoch.run, at);
      return epoch;
    };
    const Epoch old = revoked_at(then);
    const Epoch recent = revoked_at(then + 2h);
    const Epoch pending = open_at(examined, "", then + 2h);
    const Epoch renewed = make_live(examined);
    require(epochs.renew(renewed.token_hash, renewed.address, then, then + 2h), "a good renewal was refused");
    const Epoch successor = open_at(examined, old.address, then + 2h);
    require(epochs.activate(successor), "an address cannot be used again");

    require(is_pruned(examined, old, then + 1h), "an old epoch stayed");
    for (const Epoch& epoch : {recent, pending, renewed, successor}) {
      require(epochs.find(epoch.bootstrap_hash).has_value(), "it took an epoch that is not due");
    }
    require(epochs.live_at(old.address).has_value(), "it freed an address that a later epoch holds");
    require(epochs.last_revocation(recent.address) == then + 2h, "it forgot a recent revocation");
  });
}

void examine_epoch_store(Examiner& examiner) {
  std::unique_ptr<EpochKeeper> keeper;
  if (!examiner.promise("it opens", [&] { (keeper = make<EpochKeeper>(examiner))->check(); })) return;
  const ExaminedEpochs examined{keeper->epochs(), [] { return unique("check"); },
                                [](const std::string& /*run*/, Time /*at*/) {},
                                [&](Time before) { keeper->prune(before); }};
  examine_epochs(examiner, examined);
  // A whole store deletes these with their runs. An epoch store never learns that a run is gone.
  examiner.promise("`prune` takes the epochs that expired long ago and were never revoked", [&] {
    const Epoch pending = open_at(examined, "");
    const Epoch live = make_live(examined);
    require(is_pruned(examined, pending, then + 1h) && is_pruned(examined, live, then + 1h), "an old epoch stayed");
    require(!examined.epochs.live_at(live.address) && examined.epochs.activate(open_at(examined, live.address)),
            "its address stayed taken");
  });
  examiner.promise("what one instance wrote or revoked, another reads at once", [&] {
    const auto other = make<EpochKeeper>(examiner);
    const Epoch epoch = make_live(examined);
    require(other->epochs().live_at(epoch.address).has_value(), "the other does not see the epoch");
    examined.epochs.revoke(epoch.run, then);
    require(!other->epochs().live_at(epoch.address), "the other does not see the revocation");
  });
}

}  // namespace sandmoat::conformance
