#pragma once

#include "connection.hpp"

namespace sandmoat::egress {

/// The whole body of a request, and the room that it takes for as long as it is in memory.
struct HeldBody {
  std::string bytes;
  Semaphore::Permit large_body;
  std::optional<ScopeGuard> memory;
};

/// Adds a message's content to `body`. Returns false as soon as that is longer than `limit`.
Task<bool> read_body(Channel* channel, Message* message, std::size_t limit, std::string* body);

/// Reads the request's body, once there is room for it. False if it is longer than `limit`.
Task<bool> hold_body(Connection* connection, Exchange* exchange, std::size_t limit, HeldBody* held);

/// Throws unless the operator's policies let the request go to `target`.
Task<> ask_policies(Connection* connection, const Message* request, Target target, std::string_view body);

/// For a body that is longer than `Grants::max_inspected_body`.
Error too_large_to_inspect(const HostPort& to, std::int64_t limit);

}  // namespace sandmoat::egress
