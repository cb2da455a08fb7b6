#pragma once

#include <map>
#include <mutex>

#include <sandmoat/scope_guard.hpp>

#include "tools.hpp"

namespace sandmoat::conformance {

inline constexpr Resources small_sandbox{.cpu_millis = 200, .memory = 128 * MiB, .disk = 16 * MiB};

/// A started runtime, and what it has told its listener.
class Platform : public RuntimeListener {
 public:
  explicit Platform(Examiner& from);
  ~Platform() override;

  [[nodiscard]] SandboxSpec spec(const Resources& resources) const;
  [[nodiscard]] bool was_lost(const std::string& sandbox);
  /// Breaks the promise unless the runtime reports this sandbox, which has died, as lost.
  void require_lost(const std::string& sandbox);
  /// It is started by the first call.
  Broker& broker();
  /// The addresses from which an exit was reached since the last call.
  std::vector<std::string> take_callers(Exit exit);

 private:
  std::vector<Loss> losses_of(const std::string& sandbox);
  void lost(const Loss& loss) override;
  void connected(Exit exit, Fd connection, const std::string& address) override;
  std::string store_id() override { return id_; }

  std::string id_ = unique("check");
  std::mutex mutex_;
  std::vector<Loss> lost_;
  std::map<Exit, std::vector<std::string>> callers_;
  std::unique_ptr<Broker> broker_;
  SandboxSpec blank_;

 public:
  Examiner& examiner;
  std::unique_ptr<Runtime> runtime;  // It calls the members above, so it goes first.
};

struct Outcome {
  int status = 0;
  std::string output;
};

/// A sandbox that is removed with this object.
class Box : public Interface {
 public:
  Box(Platform& platform, const SandboxSpec& spec);

  /// Runs a script with `sh`, to its end.
  [[nodiscard]] Outcome sh(const std::string& script) const;

 private:
  ScopeGuard removal_;

 public:
  Sandbox sandbox;
  Visit visit;
};

/// The promises of a runtime with the capability "identity".
void examine_attestation(Platform& platform);

}  // namespace sandmoat::conformance
