#pragma once

#include <functional>
#include <stop_token>
#include <string>

#include "core/journal.hpp"
#include "core/policy.hpp"

/// What the core needs from the program around it. It starts no thread and reads no clock of its own.
namespace sandmoat::core {

/// Nothing handles it, so a simulation can throw it to kill a host at any step.
struct Crash {};

/// Within `catch (...)`: what stands in for anything that a plugin throws and that is no `std::exception`.
inline Error no_exception() {
  try {
    throw;
  } catch (const Crash&) {
    throw;
  } catch (...) {
    return {code::internal, "a plugin threw something that is not an exception"};
  }
}

class Executor : public Interface {
 public:
  /// Runs `task` later, never inside this call. A task may block.
  virtual void post(std::function<void()> task) = 0;
};

/// The inside of sandboxes: their guests, sidecars and harnesses.
class Workloads : public Interface {
 public:
  /// Sees the sandbox kept from its canary, if it has one, and then starts the template's harness. Nothing of any task
  /// runs yet. Its run will have one of `models`, or none.
  virtual void warm(const Sandbox& sandbox, const Template& base, const std::vector<Model>& models, bool pooled,
                    const std::stop_token& stop) = 0;
  /// Throws unless a pooled sandbox's harness could take a run now.
  virtual void check(const std::string& sandbox, const std::stop_token& stop) = 0;
  /// Gives a pooled sandbox's sidecar its bootstrap value, and returns when it says that it has used it.
  virtual void deliver(const std::string& sandbox, const std::string& bootstrap, const std::stop_token& stop) = 0;
  /// What a run's record must keep of its sandbox's inside.
  struct Bound {
    std::string harness_state;
    std::string guest_key;
    std::vector<std::string> degraded;  ///< Beside those that the runtime knows of.
  };
  /// Gives a warm sandbox to its run, with its scoped key if identity is off.
  virtual Bound bind(const Run& run, const Environment& env, const std::string& key, const std::stop_token& stop) = 0;
  /// Whether its guest answered when it was last asked. This and `reported_usage` do not block.
  virtual bool answers(const std::string& sandbox) = 0;
  /// What its guest last said that it has used, if that can tell.
  virtual std::optional<Usage> reported_usage(const std::string& sandbox) = 0;
  /// Asks its guest anew, and waits briefly. One that does not answer is no failure.
  virtual void refresh_usage(const std::string& /*sandbox*/) {}
  /// Takes over the sandbox of a run whose host died.
  virtual void attach(const Run& run) = 0;
  /// Kills the sandbox's processes and leaves its files. Throws unless the guest confirms it promptly.
  virtual void halt(const std::string& sandbox) = 0;
  /// Lets go of the sandbox, and returns once nothing more will be recorded for it. May be repeated.
  virtual void release(const std::string& sandbox) = 0;
  /// The same where its run goes on under another host, which will record how its commands end.
  virtual void leave(const std::string& sandbox) = 0;
};

/// All that the parts of the core work with.
struct Parts {
  std::string host_id;
  Host& host;
  Runtime& runtime;
  Store& store;
  Journal& journal;
  Workloads& workloads;
  Executor& executor;
  const CurrentPolicy& policy;

  /// False, with a warning in the log, if `step` throws.
  bool attempt(const std::string& subject, const std::function<void()>& step) const {
    try {
      step();
      return true;
    } catch (const std::exception& error) {
      host.log(LogLevel::warning, subject + ": " + error.what());
    } catch (...) {
      host.log(LogLevel::warning, subject + ": " + no_exception().what());
    }
    return false;
  }

  [[nodiscard]] std::optional<Usage> usage(const std::string& sandbox) const {
    const auto measured = runtime.usage(sandbox);
    return measured ? measured : workloads.reported_usage(sandbox);
  }

  /// Removes a sandbox that has no identity, or has lost it.
  void destroy(const std::string& sandbox) const {
    workloads.release(sandbox);
    runtime.remove(sandbox);
  }
};

}  // namespace sandmoat::core
