#include "model_request.hpp"

#include <charconv>
#include <map>

#include <nlohmann/json.hpp>

#include "model_body.hpp"
#include "names.hpp"
#include "reasons.hpp"

namespace sandmoat::egress {
namespace {

using Kind = ModelCall::Kind;

constexpr std::size_t max_members = 256;
constexpr std::int64_t usual_longest_output = 128'000;

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \t\r\n")));
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

using Members = std::map<std::string_view, std::string_view>;

// Some servers match keys in any case, and servers differ on which of two counts. So only one spelling is taken.
void add_member(Members& members, std::string_view text, Model::Api api) {
  const std::size_t end = text.find('"', 1);
  const std::string_view name = text.substr(1, end - 1);
  // Gemini's keys have capitals, and may also be written with underscores.
  const bool is_gemini = api == Model::Api::gemini;
  const std::string plain = is_gemini ? plain_key(name, api) : std::string(name);
  if (name.size() > 64 || plain.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos) {
    throw bad_body("has a key that is not lower-case letters, digits and `_`");
  }
  const auto is_same = [&](const auto& other) { return plain_key(other.first, api) == plain; };
  if (is_gemini ? std::ranges::any_of(members, is_same) : members.contains(name)) {
    throw bad_body("has the key `" + std::string(name) + "` twice");
  }
  members.emplace(name, trimmed(text.substr(text.find(':', end) + 1)));
  if (members.size() > max_members) throw bad_body("has more than 256 keys");
}

// Where the string that opens at `opening` ends. `json` is valid, so it does end.
std::size_t closing_quote(std::string_view json, std::size_t opening) {
  constexpr std::string_view quote_or_backslash = "\"\\";
  std::size_t found = json.find_first_of(quote_or_backslash, opening + 1);
  while (json[found] == '\\') {
    const std::size_t after_escape = found + 2;
    found = json.find_first_of(quote_or_backslash, after_escape);
  }
  return found;
}

// Splits `object`, which is valid JSON, into its top-level members. Each value stays as the text that it was.
Members members_of(std::string_view object, Model::Api api) {
  if (!object.starts_with('{')) throw bad_body("is not a JSON object");
  Members members;
  std::size_t depth = 0;
  for (std::size_t i = 1, start = 1; i < object.size(); ++i) {
    const char c = object[i];
    if (c == '"') {
      i = closing_quote(object, i);
    } else if (depth == 0 && (c == ',' || c == '}')) {
      if (const auto text = trimmed(object.substr(start, i - start)); !text.empty()) add_member(members, text, api);
      start = i + 1;
    } else if (c == '{' || c == '[') {
      ++depth;
    } else if (c == '}' || c == ']') {
      --depth;
    }
  }
  return members;
}

std::string text_of(const Members& members) {
  std::string text = "{";
  for (const auto& [name, value] : members) {
    text.append(text.size() > 1 ? ",\"" : "\"").append(name).append("\":").append(value);
  }
  return text += "}";
}

std::string_view value_of(const Members& members, std::string_view name) {
  const auto found = members.find(name);
  return found == members.end() ? "null" : found->second;
}

// Model gateways such as LiteLLM and OpenRouter take these to choose another model, server or key.
bool chooses_a_server(std::string_view name) {
  const Names families{"aws_", "azure_", "litellm_", "vertex_"};
  return is_among(name, {"api_base", "api_key", "api_version", "base_url", "custom_llm_provider", "deployment_id",
                         "extra_body", "extra_headers", "extra_query", "headers", "model_list", "models", "preset",
                         "provider", "route", "user_config"}) ||
         name.ends_with("fallbacks") ||
         std::ranges::any_of(families, [&](std::string_view family) { return name.starts_with(family); });
}

void refuse_other_services(const Members& members, const Model& model) {
  for (const auto& [name, value] : members) {
    if (is_among(value, {"null", "false", "[]"})) continue;
    const std::string shown = "`" + std::string(name) + "`";
    if (name == "background") throw Error(reason::not_inference, shown + " would leave the call's tokens uncounted");
    if (chooses_a_server(name) && std::ranges::count(model.pass_members, name) == 0) {
      throw Error(reason::not_inference, shown +
                                             " could choose another model or server than the operator did, which "
                                             "needs `pass_members` in the model's configuration");
    }
    if (!model.provider_tools &&
        is_among(name, {"container", "mcp_servers", "plugins", "search_parameters", "web_search_options"})) {
      throw needs_provider_tools(shown);
    }
  }
}

// OpenRouter turns web search on by a suffix of the model's name, or by a preset that the name refers to.
void refuse_searching_name(std::string_view value) {
  const auto name = value.starts_with('"') ? lower(nlohmann::json::parse(value).get<std::string>()) : "";
  for (const std::string part : {":online", "@preset/"}) {
    if (name.find(part) != std::string::npos) throw needs_provider_tools("`" + part + "` in the model's name");
  }
}

// 0 if it is absent. Servers read `10.0`, `"10"` and `-1` each in their own way, so the cost could not be bounded.
std::int64_t number_of(const Members& members, std::string_view name) {
  const std::string_view text = value_of(members, name);
  if (text == "null") return 0;
  std::uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) {
    throw bad_body("has a `" + std::string(name) + "` that is not a whole number");
  }
  return number;
}

// A server may heed any of the limits, but only that of the call's own format is sure to be heeded.
std::int64_t most_output(const Members& members, Kind kind, NestedLimits nested) {
  std::int64_t most = nested.output_tokens;
  if (kind == Kind::responses) most = number_of(members, "max_output_tokens");
  if (kind == Kind::chat || kind == Kind::messages) most = number_of(members, "max_tokens");
  if (kind == Kind::chat) most = std::max(most, number_of(members, "max_completion_tokens"));
  if (most == 0) most = usual_longest_output;
  for (const char* name : {"max_completion_tokens", "max_output_tokens", "max_tokens", "n_predict"}) {
    most = std::max(most, number_of(members, name));
  }
  const std::int64_t answers = std::max({number_of(members, "n"), number_of(members, "best_of"), nested.candidates});
  return most * std::clamp<std::int64_t>(answers, 1, 1000);
}

}  // namespace

ModelRequest prepare_model_request(const Model& model, Kind kind, std::string_view body) {
  const NestedLimits nested = inspect_model_body(model, body);
  Members members = members_of(trimmed(body), model.api);
  refuse_other_services(members, model);
  const std::string_view stream = value_of(members, "stream");
  if (!is_among(stream, {"true", "false", "null"})) throw bad_body("has a `stream` that is not true or false");

  ModelRequest prepared;
  const std::string name = nlohmann::json(model.model).dump();
  if (model.model.empty()) {
    if (!model.provider_tools) refuse_searching_name(value_of(members, "model"));
  } else if (model.api == Model::Api::gemini) {
    std::erase_if(members,
                  [&](const auto& one) { return plain_key(one.first, model.api) == "model"; });  // The path has it.
  } else {
    members["model"] = name;
  }
  std::string options_text;
  if (!model.stream_options) {
    members.erase("stream_options");
  } else if (stream == "true" && kind == Kind::chat) {
    const std::string_view given = value_of(members, "stream_options");
    Members options = members_of(given == "null" ? "{}" : given, model.api);
    prepared.hide_usage = std::exchange(options["include_usage"], "true") != "true";
    prepared.only_asks_for_usage = options.size() == 1;
    members["stream_options"] = options_text = text_of(options);
  }
  prepared.body = text_of(members);

  // A token is at least one byte.
  prepared.most_tokens = std::ssize(prepared.body) + (kind == Kind::embedding ? 0 : most_output(members, kind, nested));
  return prepared;
}

}  // namespace sandmoat::egress
