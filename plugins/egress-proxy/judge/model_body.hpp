#pragma once

#include <string>

#include <sandmoat/egress.hpp>

/// Reads the whole of a request to a model, at every depth.
namespace sandmoat::egress {

/// What Gemini's format has below the top level.
struct NestedLimits {
  std::int64_t output_tokens = 0;  ///< 0 if the request has none.
  std::int64_t candidates = 0;
};

/// Throws unless `body` is JSON that has the provider do inference and nothing more.
NestedLimits inspect_model_body(const Model& model, std::string_view body);

/// A key in the one spelling under which it is judged. Gemini takes `fileData` and `file_data` alike.
std::string plain_key(std::string_view key, Model::Api api);

Error bad_body(const std::string& problem);
/// What the provider fetches or runs for a request goes round the allow-list.
Error needs_provider_tools(const std::string& what);

}  // namespace sandmoat::egress
