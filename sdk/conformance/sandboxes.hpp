#pragma once

#include <mutex>

#include <sandmoat/scope_guard.hpp>

#include "tools.hpp"

namespace sandmoat::conformance {

/// A started runtime, and what it has told its listener.
class Platform : public RuntimeListener {
 public:
  explicit Platform(Examiner& from);

  [[nodiscard]] SandboxSpec spec(const Resources& resources) const;
  [[nodiscard]] bool was_lost(const std::string& sandbox);
  /// The addresses from which the gateway was reached since the last call.
  std::vector<std::string> take_callers();

 private:
  void lost(const Loss& loss) override;
  void connected(Exit exit, Fd connection, const std::string& address) override;
  std::string store_id() override { return id_; }

  std::string id_ = unique("check");
  std::mutex mutex_;
  std::vector<std::string> lost_;
  std::vector<std::string> callers_;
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

}  // namespace sandmoat::conformance
