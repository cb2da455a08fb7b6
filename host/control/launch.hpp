#pragma once

#include <optional>

#include <sandmoat/guest.hpp>

namespace sandmoat::host {

/// A command that a caller asks for.
struct Launch {
  Command command;
  bool foreground = false;  ///< The run is `running` for as long as it does.
  std::optional<Duration> timeout;
};

}  // namespace sandmoat::host
