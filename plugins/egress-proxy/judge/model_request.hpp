#pragma once

#include "request.hpp"

/// What the model route lets through, and what it makes of it. A refusal is an `Error`.
namespace sandmoat::egress {

inline constexpr std::string_view models_route = "/models/";

/// The granted model that a path under `/models/` names.
const Model& find_model(const Grants& grants, std::string_view path);

/// Where at the provider the request goes. Refuses all but the API's inference calls.
Target find_endpoint(const Model& model, const Message& request, const Target& target);

struct ModelRequest {
  std::string body;
  /// No less than the call can cost, unless it names input that is kept at the provider.
  std::int64_t most_tokens = 0;
  bool hide_usage = false;  ///< The gateway asked for a chunk with the usage, and the client did not.
};

/// Sets the model and asks for usage. Every other member keeps its exact bytes.
ModelRequest prepare_model_request(const Model& model, const Target& endpoint, std::string_view body);

/// Only a few of the sandbox's headers are in it, since others choose the account or steer a model gateway.
std::string outgoing_model_head(const Model& model, const Target& endpoint, const Message& request, std::size_t length,
                                const Network* relay);

/// The status line and those of the provider's headers that clients act on, without framing or a secret.
std::string incoming_model_head(const Message& response, const Mask& mask);

}  // namespace sandmoat::egress
