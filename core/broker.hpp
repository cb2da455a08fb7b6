#pragma once

#include <string>

#include "core/ports.hpp"

namespace sandmoat::core {

/// What a sidecar shows, and where it came from. Only `source` is not its own word.
struct Proof {
  std::string sandbox;
  std::string bootstrap;
  std::string token;
  std::string source;
};

struct Lease {
  std::string capability;  ///< Good for renewal, and for nothing else.
  Duration length;
};

/// Turns proofs into live epochs. It keeps nothing but the store, so any host can answer any sidecar.
/// A refusal is an `Error` with the code `forbidden`, whose message names the check.
class Broker {
 public:
  struct Parts {
    Host& host;
    Runtime& runtime;
    Store& store;
    const CurrentPolicy& policy;
  };
  explicit Broker(const Parts& parts) : parts_(parts) {}

  /// Records a pending epoch for the run's sandbox, and returns its bootstrap value.
  std::string open(const Run& run);
  Lease attest(const Proof& proof);
  Lease renew(const std::string& capability, const std::string& source);
  /// Whose share of the broker a request counts against, or empty if that is unknown. It proves nothing, and only
  /// reads.
  std::string project_of(const std::string& source, const std::string& bootstrap);

 private:
  Parts parts_;
};

}  // namespace sandmoat::core
