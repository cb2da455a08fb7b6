#pragma once

#include <sandmoat/fair_share.hpp>
#include <sandmoat/worker_pool.hpp>

#include "gateway.hpp"

namespace sandmoat::egress {

/// What all sandboxes draw on together. Each is bounded, and is shared fairly between projects. Work that can be stuck
/// on one thing, such as a locked store, has a pool of its own, so that it holds up no other kind of work.
struct Resources {
  explicit Resources(const Limits& limits) : connections(limits.shared_connections) {}

  /// The connections that sandboxes have beyond their first few.
  FairShare connections;
  /// The bytes of the requests that are held in memory until they have been sent: those to models, and those that a
  /// policy reads. Small ones have room of their own, so that large uploads which have stalled do not hold them up.
  FairShare small_bodies{256 * MiB};
  FairShare large_bodies{512 * MiB};
  /// The threads that look up names. They may outlive the gateway, so each keeps a reference.
  std::shared_ptr<FairShare> name_lookups = std::make_shared<FairShare>(1024);

  /// Asks who a sandbox is. Open connections are closed if the answer is late, so nothing here may write to the store.
  WorkerPool identity_pool{16};
  /// Records decisions and counts tokens.
  WorkerPool store_pool{16};
  /// Makes certificates, and checks the bodies of requests to models.
  WorkerPool compute_pool{8};
  /// Waits for the answers of policies.
  WorkerPool policy_pool{256};
  /// Calls services. A call keeps its thread until its answer ends, which may take hours.
  WorkerPool service_pool{1024};
};

}  // namespace sandmoat::egress
