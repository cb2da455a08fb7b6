#pragma once

#include <array>
#include <string_view>

#include <sandmoat/egress.hpp>

namespace sandmoat {

/// The facts about one format of model calls.
struct ModelApi {
  Model::Api api;
  const char* name;          ///< As the configuration has it.
  const char* host;          ///< That of the provider which the format is named for.
  const char* version;       ///< The start of its paths.
  const char* key_header;    ///< Where its clients send their key,
  const char* key_variable;  ///< where they find it,
  const char* url_variable;  ///< and where they find another server.
};

inline constexpr std::array model_apis{
    ModelApi{Model::Api::openai, "openai", "api.openai.com", "/v1", "Authorization", "OPENAI_API_KEY",
             "OPENAI_BASE_URL"},
    ModelApi{Model::Api::anthropic, "anthropic", "api.anthropic.com", "/v1", "X-Api-Key", "ANTHROPIC_API_KEY",
             "ANTHROPIC_BASE_URL"},
    ModelApi{Model::Api::gemini, "gemini", "generativelanguage.googleapis.com", "/v1beta", "X-Goog-Api-Key",
             "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"},
};

constexpr const ModelApi& facts_of(Model::Api api) { return model_apis.at(static_cast<std::size_t>(api)); }

/// Null if no format has that name.
constexpr const ModelApi* find_model_api(std::string_view name) {
  for (const ModelApi& one : model_apis) {
    if (one.name == name) return &one;
  }
  return nullptr;
}

}  // namespace sandmoat
