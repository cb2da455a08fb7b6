#pragma once

#include "model_call.hpp"

/// What the model route makes of a request's body. A refusal is an `Error`.
namespace sandmoat::egress {

struct ModelRequest {
  std::string body;
  /// No less than the call can cost, unless it names input that is kept at the provider.
  std::int64_t most_tokens = 0;
  bool hide_usage = false;  ///< The gateway asked for a chunk with the usage, and the client did not.
  /// Its `stream_options` asks for the usage and for nothing else, so only the provider can be to blame if that member
  /// is rejected.
  bool only_asks_for_usage = false;
};

/// Sets the model and asks for usage. Every other member keeps its exact bytes.
ModelRequest prepare_model_request(const Model& model, ModelCall::Kind kind, std::string_view body);

}  // namespace sandmoat::egress
