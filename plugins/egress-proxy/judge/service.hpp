#pragma once

#include "request.hpp"

/// What passes between a sandbox and a service.
namespace sandmoat::egress {

/// Without its body, the run's key, and the fields that are about the connection.
HttpRequest service_request(const Message& request, const Target& target, std::stop_token stop);

/// The status line and the fields, without framing. Throws for an answer that could not be sent as it is.
std::string service_head(const HttpResponse& response);

/// A request as a policy gets it.
OutgoingRequest inspected_request(const Message& request, const Target& target, std::string_view body);

}  // namespace sandmoat::egress
