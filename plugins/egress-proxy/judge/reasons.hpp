#pragma once

/// The gateway's own codes for an `Error`. Each is a problem document's `code`, and an event's `reason`.
namespace sandmoat::egress::reason {

inline constexpr const char* not_allowed = "not_allowed";
inline constexpr const char* outside_rule = "outside_rule";
inline constexpr const char* private_address = "private_address";
inline constexpr const char* plain_http = "plain_http";
inline constexpr const char* credential_lapsed = "credential_lapsed";
inline constexpr const char* host_mismatch = "host_mismatch";
inline constexpr const char* port_taken = "port_taken";
inline constexpr const char* not_inference = "not_inference";
inline constexpr const char* unmaskable = "unmaskable";  ///< It is the server's answer that is refused.

// These two are failures, and no refusals.
inline constexpr const char* bad_gateway = "bad_gateway";
inline constexpr const char* disconnected = "disconnected";  ///< The sandbox has gone, so nobody is told.

}  // namespace sandmoat::egress::reason
