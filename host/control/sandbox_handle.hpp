#pragma once

#include <memory>

#include <sandmoat/error.hpp>

namespace sandmoat::host {

struct Inside;
class RunHandle;

/// The right to look into a run's sandbox. Only `RunHandle` makes one, after it has checked the run's state. The calls
/// in processes.hpp, files.hpp, ports.hpp and turn_calls.hpp each need one. The run is not idle while a copy exists.
class ReadableSandbox {
 public:
  /// Of use within host/control alone, where `Inside` is defined.
  const Inside* operator->() const { return inside_.get(); }

 private:
  friend RunHandle;
  explicit ReadableSandbox(std::shared_ptr<const Inside> inside) : inside_(std::move(inside)) {}

  std::shared_ptr<const Inside> inside_;
};

/// The right to start work in it and to change it, too.
class WorkingSandbox : public ReadableSandbox {
 private:
  friend RunHandle;
  explicit WorkingSandbox(ReadableSandbox readable) : ReadableSandbox(std::move(readable)) {}
};

/// A call failed after it had done something, such as start its command. To repeat it would do that again.
class FailedMidway : public Error {
 public:
  explicit FailedMidway(const Error& cause) : Error(cause) {}
};

}  // namespace sandmoat::host
