#include "core/broker.hpp"

#include <algorithm>

#include <sandmoat/digest.hpp>
#include <sandmoat/random.hpp>

namespace sandmoat::core {
namespace {

void require(bool holds, const char* otherwise) {
  if (!holds) throw Error(code::forbidden, otherwise);
}

template <class T>
T found(std::optional<T> value, const char* otherwise) {
  if (!value) throw Error(code::forbidden, otherwise);
  return std::move(*value);
}

auto essentials(const Sandbox& s) {
  return std::tie(s.uid, s.address, s.pedigree.service_account, s.pedigree.owner, s.running, s.deleting,
                  s.host_network);
}

}  // namespace

std::string Broker::open(const Run& run) {
  std::string bootstrap = random_secret("smb_");
  parts_.store.epochs().open({.bootstrap_hash = sha256_hex(bootstrap),
                              .run = run.id,
                              .project = run.project,
                              .sandbox = run.sandbox,
                              .expires_at = parts_.host.now() + start_limit});
  return bootstrap;
}

Lease Broker::attest(const Proof& proof) {
  EpochStore& epochs = parts_.store.epochs();
  Runtime& runtime = parts_.runtime;

  // The bootstrap value is pending, unexpired and made for this sandbox.
  Epoch epoch = found(epochs.find(sha256_hex(proof.bootstrap)), "the bootstrap value is unknown");
  require(epoch.state == Epoch::State::pending, "the bootstrap value is used or revoked");
  require(parts_.host.now() < epoch.expires_at, "the bootstrap value has expired");
  require(epoch.sandbox == proof.sandbox, "the bootstrap value was made for another sandbox");

  // The sandbox is where the connection came from, is ours, and is sound.
  const Sandbox sandbox = found(runtime.inspect(proof.sandbox), "the sandbox does not exist");
  const Pedigree ours = runtime.pedigree(epoch.project, proof.sandbox);
  if (sandbox.starting) throw Error(code::run_not_ready, "the platform does not show the sandbox as running yet");
  require(sandbox.address == proof.source, "the connection came from another address");
  require(sandbox.pedigree.service_account == ours.service_account, "the sandbox has another service account");
  require(sandbox.pedigree.owner == ours.owner, "the sandbox has another owner");
  require(sandbox.running, "the sandbox is not running");
  require(!sandbox.deleting, "the sandbox is being deleted");
  require(!sandbox.host_network, "the sandbox is on the host network");

  // The platform's token names this sandbox, which has not changed while the token was reviewed.
  const TokenReview review = found(runtime.review(proof.token), "the platform does not honour the token");
  require(std::ranges::count(review.audiences, broker_name) > 0, "the token has another audience");
  require(review.sandbox == sandbox.name, "the token is another sandbox's");
  require(review.uid == sandbox.uid, "the token is that of an earlier sandbox of this name");
  const auto again = runtime.inspect(proof.sandbox);
  require(again && essentials(*again) == essentials(sandbox), "the sandbox changed during the handshake");

  // An address has one live epoch. An older one gives way only if its sandbox is gone.
  if (const auto older = epochs.live_at(sandbox.address)) {
    const auto holder = runtime.inspect(older->sandbox);
    require(!holder || holder->uid != older->uid || !holder->running, "the address has a live epoch already");
    epochs.revoke(older->run, parts_.host.now());
  }

  // One atomic step uses up the bootstrap value and makes the epoch live.
  Lease lease{random_secret("smc_"), parts_.policy->identity.lease};
  epoch.state = Epoch::State::live;
  epoch.uid = sandbox.uid;
  epoch.address = sandbox.address;
  epoch.token_hash = sha256_hex(lease.capability);
  epoch.expires_at = parts_.host.now() + lease.length;
  require(epochs.activate(epoch), "the epoch or its address was taken during the handshake");
  return lease;
}

Lease Broker::renew(const std::string& capability, const std::string& source) {
  const Time now = parts_.host.now();
  const Duration length = parts_.policy->identity.lease;
  require(parts_.store.epochs().renew(sha256_hex(capability), source, now, now + length), "there is no such lease");
  return {capability, length};
}

std::string Broker::project_of(const std::string& source, const std::string& bootstrap) {
  std::optional<Epoch> epoch = parts_.store.epochs().live_at(source);
  if (!epoch && !bootstrap.empty()) epoch = parts_.store.epochs().find(sha256_hex(bootstrap));
  return epoch ? epoch->project : "";
}

}  // namespace sandmoat::core
