#pragma once

#include <optional>
#include <string>

#include <sandmoat/fd.hpp>
#include <sandmoat/plugin.hpp>

namespace sandmoat {

/// With identity off, the guest's relay starts each connection with this, the run's key and CR LF.
inline constexpr std::string_view key_preamble = "SANDMOAT-KEY ";

/// Who a sandbox is.
struct Identity {
  std::string run;
  std::string project;
  std::string task;
  std::string agent;
  std::string sandbox;
  std::string address;
  bool attested = false;  ///< By an epoch, and not by a key.
  Time expires_at;        ///< The run's deadline.
  Time valid_until;       ///< Ask again by then, and close what is open if there is no such answer in time.
};

/// The core, as the gateway sees it.
class Gatekeeper : public Interface {
 public:
  /// Empty for a caller who is nobody, and whenever it cannot be sure. With identity on, `key` counts for nothing.
  /// It may wait for the store, so it must not be called on an event loop.
  virtual std::optional<Identity> identify(const std::string& address, const std::string& key) = 0;
};

/// The gateway: a sandbox's one door to the outside. All that arrives is hostile.
class Egress : public Plugin {
 public:
  static constexpr const char* kind = "egress";

  /// Called once, first. `gatekeeper` outlives the plugin.
  virtual void start(Gatekeeper& gatekeeper) = 0;
  /// Takes a connection from the sandbox at `address`. The socket's own peer address means nothing. Does not block.
  virtual void accept(Fd connection, const std::string& address) = 0;
  /// Closes the run's connections. Does not block. Revocations by other hosts show only through `valid_until`.
  virtual void revoked(const std::string& run) = 0;
};

}  // namespace sandmoat
