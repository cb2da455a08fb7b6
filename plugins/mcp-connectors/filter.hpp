#pragma once

#include <sandmoat/json.hpp>
#include <sandmoat/service.hpp>

/// What may pass between a sandbox and an MCP server, one JSON-RPC message at a time.
namespace sandmoat::mcp {

using json::Json;

inline constexpr std::size_t max_request_mebibytes = 4;
inline constexpr std::size_t max_answer_mebibytes = 32;

struct Verdict {
  std::string action;  ///< For the record.
  Json message;        ///< For the server, or with a `problem`, the error for the sandbox.
  std::string problem;
  bool refused = false;  ///< The problem is with the grant.
};

/// The message for the server is made anew from the members that were judged, since some parsers take `Name` for
/// `name`.
Verdict judge(const Json& message, const Upstream& connector);

/// The headers that go with a message which `judge` has passed, in the revisions that have such. A server may route by
/// them, so the method and the name are those that were judged, whatever the sandbox's own headers say.
Headers routing_headers(const Json& message, const Headers& given);

/// A server's message as the sandbox gets it: without what was not granted, and without the credential.
std::string shown(Json message, const Upstream& connector);

/// The same for each message in a stream of server-sent events, as it comes.
std::unique_ptr<Reader> shown_events(std::unique_ptr<Reader> events, Upstream connector);

}  // namespace sandmoat::mcp
