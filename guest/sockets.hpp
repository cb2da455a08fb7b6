#pragma once

#include <netinet/in.h>

#include <memory>
#include <string>

#include "guest/async.hpp"

namespace sandmoat::guest {

/// Takes an IPv4 address and a port. Throws `conflict` if nothing listens there.
Task<Descriptor> connect_to(std::string address);
/// Connects to a server of this sandbox, on 127.0.0.1 or else on ::1.
Task<Descriptor> connect_to_own(std::uint16_t port);

/// The result is closed if the address cannot be had, and `errno` then says why.
Descriptor listen_at(const asio::any_io_executor& executor, const sockaddr_in& address);

/// Closes a TCP socket so that its peer sees a reset, and not the end of what was sent.
void reset(Descriptor& socket);

/// Whoever made it can see from its use count how many connections hold a copy.
using SpliceToken = std::shared_ptr<const int>;

/// Copies bytes both ways until both have ended, and then lets go of `token`. If one side is reset, so is the other.
void splice(Descriptor one, Descriptor other, const SpliceToken& token);

}  // namespace sandmoat::guest
