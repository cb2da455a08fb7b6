#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <sandmoat/types.hpp>

/// Sizes, durations and CPU as people write them. Each parser gives nothing for text that it cannot be sure of.
namespace sandmoat::host {

/// Bytes. `512Mi`, `512MiB` and, as in Docker, `512m` are binary; `1.5 GB` is decimal.
std::optional<std::int64_t> parse_size(std::string_view text);
/// `90s`, `1h30m`, `5 min`. A bare number is seconds.
std::optional<Duration> parse_duration(std::string_view text);
/// Thousandths of a core, from `0.5` or `500m`.
std::optional<std::int64_t> parse_cpu(std::string_view text);

std::string format_size(std::int64_t bytes);
std::string format_duration(Duration duration);

}  // namespace sandmoat::host
