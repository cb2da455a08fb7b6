#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

/// The part of DNS that the guest's resolver speaks: one question, and at most one IPv4 address in the answer.
namespace sandmoat::guest::dns {

enum class Status : std::uint8_t { found = 0, failed = 2, no_such_name = 3 };

struct Query {
  std::string name;  ///< In lower case, with no trailing dot. Empty if it cannot be a host's.
  bool wants_ipv4 = false;
  std::string asked;  ///< The header and the question as they came, which the answer repeats.
};

/// Empty for a packet that deserves no answer.
std::optional<Query> read_query(std::string_view packet);

/// `address` is in the machine's byte order.
std::string answer(const Query& query, Status status, std::optional<std::uint32_t> address = std::nullopt);

}  // namespace sandmoat::guest::dns
