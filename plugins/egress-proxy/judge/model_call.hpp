#pragma once

#include "request.hpp"

/// Which calls the model route passes, and where they go. A refusal is an `Error`.
namespace sandmoat::egress {

inline constexpr std::string_view models_route = "/models/";

/// The granted model that a path under `/models/` names.
const Model& find_model(const Grants& grants, std::string_view path);

struct ModelCall {
  enum class Kind : std::uint8_t {
    chat,       ///< OpenAI's `chat/completions`.
    responses,  ///< OpenAI's `responses`, and its compacting.
    messages,   ///< Anthropic's.
    content,    ///< Gemini's.
    embedding,  ///< It costs its input alone.
    counting,   ///< It is free.
    listing,    ///< It is free, and has no body.
  };
  Kind kind = Kind::chat;
  Target endpoint;  ///< At the provider.

  [[nodiscard]] bool is_free() const { return kind == Kind::counting || kind == Kind::listing; }
  [[nodiscard]] const char* method() const { return kind == Kind::listing ? "GET" : "POST"; }
};

/// Refuses every call that is not about inference. Where the path names the model, it names the operator's.
ModelCall find_call(const Model& model, std::string_view method, const Target& target);

/// The operator's model as Gemini's format names it, such as `models/gemini-3.5-flash`.
std::string gemini_name_of(const Model& model);

/// Only a few of the sandbox's headers are in it, since others choose the account or steer a model gateway.
std::string outgoing_model_head(const Model& model, const ModelCall& call, const Message& request, std::size_t length,
                                const Network* relay);

/// The status line and those of the provider's headers that clients act on, without framing or a secret.
std::string incoming_model_head(const Message& response, const Mask& mask);

}  // namespace sandmoat::egress
