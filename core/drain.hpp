#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include <sandmoat/error.hpp>
#include <sandmoat/types.hpp>

/// A host that **drains** takes no new run, and ends those that it still has at a timeout. It can then be stopped
/// without the loss of any work.
namespace sandmoat::core {

namespace end_reason {
inline constexpr const char* drained = "drained";
}  // namespace end_reason

inline constexpr std::chrono::minutes default_drain_timeout{10};

/// A draining host has refused a new run. Nothing of that run was stored, so another host can be asked instead.
class RefusedWhileDraining : public Error {
 public:
  RefusedWhileDraining() : Error(code::unavailable, "the server is draining, and takes no new run") {}
};

struct DrainStatus {
  struct FailedSave {
    std::string run;
    std::string error;
  };

  std::string host;
  std::optional<Time> ends_at;     ///< The timeout. Empty unless the host is draining.
  std::int64_t runs_left = 0;      ///< A run counts until it is deleted, or is kept only because its save failed.
  std::vector<std::string> ended;  ///< The runs that were ended at the timeout.
  std::vector<FailedSave> failed_saves;
};

}  // namespace sandmoat::core
