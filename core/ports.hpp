#pragma once

#include <functional>
#include <stop_token>
#include <string>

#include "core/run.hpp"

/// What the core needs from the program around it. It starts no thread and reads no clock of its own.
namespace sandmoat::core {

class Executor : public Interface {
 public:
  /// Runs `task` later, never inside this call. A task may block.
  virtual void post(std::function<void()> task) = 0;
};

/// The inside of sandboxes: their guests and harnesses.
class Workloads : public Interface {
 public:
  /// Gives the sandbox the run's environment and starts its harness.
  virtual void start(const Run& run, const Environment& env, const std::stop_token& stop) = 0;
  /// Kills the sandbox's processes and leaves its files. Throws unless the guest confirms it promptly.
  virtual void halt(const std::string& sandbox) = 0;
  /// Lets go of the sandbox, and returns once nothing more will be recorded for it. May be repeated.
  virtual void release(const std::string& sandbox) = 0;
};

}  // namespace sandmoat::core
