#pragma once

#include <set>

#include <sandmoat/egress.hpp>

/// What the gateway says for itself.
namespace sandmoat::egress {

struct Answer {
  std::string head;  ///< The status line and fields, without framing.
  std::string body;
};

/// Whether the gateway decided against the request, as opposed to failing at it.
bool is_refusal(const Error& error);

/// An RFC 9457 problem document. The cause is in the status line too, which is all that clients show of a CONNECT.
Answer problem(const Error& error, const HostPort& to);

/// The same as that API's clients expect it.
Answer provider_error(const Error& error, Model::Api api);

/// `/run`.
Answer describe(const Identity& caller, std::optional<std::int64_t> tokens_left);

/// The answer to `GET /ports/NAME`.
Answer list_ports(const std::set<std::uint16_t>& ports);

}  // namespace sandmoat::egress
