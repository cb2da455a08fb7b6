#pragma once

#include <thread>

#include "connection.hpp"

namespace sandmoat::postgres {

inline constexpr const char* channel = "sandmoat_runs";

/// Passes each notification on `channel` to `take`, until the thread is destroyed. It connects again whenever it must,
/// and what was sent meanwhile is lost.
std::jthread listen(const Address& address, Host& host, std::function<void(const std::string&)> take);

}  // namespace sandmoat::postgres
