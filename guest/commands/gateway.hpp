#pragma once

#include <nlohmann/json_fwd.hpp>

#include <sandmoat/http_helpers.hpp>

namespace sandmoat::guest::commands {

using Json = nlohmann::ordered_json;

/// The address and port in SANDMOAT_GATEWAY.
std::string gateway_address();
/// Asks SANDMOAT_GATEWAY. A failure's problem document is thrown as an `Error`.
HttpResponse ask(const HttpRequest& request);
Json get_json(const std::string& target);
void print_json(const Json& value);
/// The value of an environment variable, or empty.
std::string variable(const char* name);

}  // namespace sandmoat::guest::commands
