#include "model_request.hpp"

#include <charconv>
#include <map>

#include <nlohmann/json.hpp>

#include "reasons.hpp"

namespace sandmoat::egress {
namespace {

using Json = nlohmann::json;
using Names = std::initializer_list<std::string_view>;

constexpr std::size_t max_depth = 256;
constexpr std::size_t max_members = 256;
constexpr std::int64_t usual_longest_output = 128'000;

bool is_among(std::string_view name, Names names) { return std::ranges::find(names, name) != names.end(); }

Error bad_body(const std::string& problem) { return {code::invalid, "the request's body " + problem}; }

// What the provider fetches or runs for a request goes round the allow-list.
Error provider_tool(const std::string& what) {
  return {reason::not_inference, what +
                                     " would have the provider reach out or read its files, which needs "
                                     "`provider_tools` in the model's configuration"};
}

// Checks the syntax, and looks for what would have the provider do more than inference. It builds no tree.
class Inspector : public Json::json_sax_t {
 public:
  explicit Inspector(bool provider_tools) : provider_tools_(provider_tools) {}

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(std::size_t /*size*/) override { return enter(); }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }
  bool key(string_t& name) override {
    keys_.back() = lower(name);
    return true;
  }
  bool parse_error(std::size_t at, const std::string& /*token*/, const Json::exception& /*error*/) override {
    throw bad_body("is not JSON, from byte " + std::to_string(at));
  }

  bool string(string_t& value) override {
    if (provider_tools_ || data_depth_ != 0) return true;
    const Names links{"image_url", "file_url", "audio_url", "video_url"};
    const bool link = is_among(key_above(0), links) ||
                      (key_above(0) == "url" && (key_above(1) == "source" || is_among(key_above(1), links)));
    if (link && !value.starts_with("data:")) throw provider_tool("a link to a picture or file");
    if (key_above(0) == "file_id") throw provider_tool("`file_id`");
    if (key_above(0) == "type" && key_above(2) == "tools" && !runs_in_the_sandbox(value))
      throw provider_tool("a tool of that type");
    return true;
  }

 private:
  static bool runs_in_the_sandbox(std::string_view type) {
    const Names versioned{"bash_2", "text_editor_2", "computer_2", "memory_2"};
    return is_among(type, {"function", "custom", "namespace", "local_shell", "apply_patch", "computer",
                           "computer_use_preview"}) ||
           std::ranges::any_of(versioned, [&](std::string_view prefix) { return type.starts_with(prefix); });
  }

  [[nodiscard]] std::string_view key_above(std::size_t levels) const {
    return levels < keys_.size() ? std::string_view(keys_[keys_.size() - 1 - levels]) : "";
  }
  // A schema, a tool call's arguments or metadata is the client's own data, and may have any keys.
  [[nodiscard]] bool holds_data() const {
    if (keys_.size() <= 1) return key_above(0) == "metadata";
    const std::string_view top = keys_.front();
    return (top == "tools" && is_among(key_above(0), {"parameters", "input_schema", "input_examples"})) ||
           (top == "messages" && keys_.size() == 5 && key_above(0) == "input") ||
           (is_among(top, {"response_format", "text", "output_config", "output_format"}) && key_above(0) == "schema");
  }
  bool enter() {
    if (keys_.size() == max_depth) throw bad_body("is nested more than 256 levels deep");
    const bool data = holds_data();
    keys_.emplace_back();
    if (data && data_depth_ == 0) data_depth_ = keys_.size();
    return true;
  }
  bool leave() {
    if (data_depth_ == keys_.size()) data_depth_ = 0;
    keys_.pop_back();
    return true;
  }

  bool provider_tools_;
  std::vector<std::string> keys_;  // The current key at each level of nesting. It is empty for an array.
  std::size_t data_depth_ = 0;
};

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \t\r\n")));
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

using Members = std::map<std::string_view, std::string_view>;

// Some servers match keys in any case, and servers differ on which of two counts. So only one spelling is taken.
void add_member(Members& members, std::string_view text) {
  const std::size_t end = text.find('"', 1);
  const std::string_view name = text.substr(1, end - 1);
  if (name.size() > 64 || name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string_view::npos) {
    throw bad_body("has a key that is not lower-case letters, digits and `_`");
  }
  if (!members.emplace(name, trimmed(text.substr(text.find(':', end) + 1))).second) {
    throw bad_body("has the key `" + std::string(name) + "` twice");
  }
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
Members members_of(std::string_view object) {
  if (!object.starts_with('{')) throw bad_body("is not a JSON object");
  Members members;
  std::size_t depth = 0;
  for (std::size_t i = 1, start = 1; i < object.size(); ++i) {
    const char c = object[i];
    if (c == '"') {
      i = closing_quote(object, i);
    } else if (depth == 0 && (c == ',' || c == '}')) {
      if (const auto text = trimmed(object.substr(start, i - start)); !text.empty()) add_member(members, text);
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

void refuse_other_services(const Members& members, const Model& model) {
  for (const auto& [name, value] : members) {
    if (is_among(value, {"null", "false", "[]"})) continue;
    const std::string shown = "`" + std::string(name) + "`";
    if (name == "background") throw Error(reason::not_inference, shown + " would leave the call's tokens uncounted");
    // Model gateways such as LiteLLM and OpenRouter take these to choose another model, server or key.
    if (is_among(name, {"api_base", "api_key", "base_url", "extra_body", "extra_headers", "extra_query", "models",
                        "user_config"}) ||
        name.ends_with("fallbacks") || name.starts_with("litellm_")) {
      throw Error(reason::not_inference, shown + " could choose another model or server than the operator did");
    }
    if (!model.provider_tools &&
        is_among(name, {"container", "mcp_servers", "plugins", "search_parameters", "web_search_options"})) {
      throw provider_tool(shown);
    }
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
std::int64_t most_output(const Members& members, const std::string& path) {
  const std::int64_t chat_limit = path.ends_with("/chat/completions") ? number_of(members, "max_completion_tokens") : 0;
  std::int64_t most = path.ends_with("/responses") ? number_of(members, "max_output_tokens")
                                                   : std::max(chat_limit, number_of(members, "max_tokens"));
  if (most == 0) most = usual_longest_output;
  for (const char* name : {"max_completion_tokens", "max_output_tokens", "max_tokens", "n_predict"}) {
    most = std::max(most, number_of(members, name));
  }
  return most * std::clamp<std::int64_t>(std::max(number_of(members, "n"), number_of(members, "best_of")), 1, 1000);
}

std::string_view name_in(std::string_view path) {
  path.remove_prefix(models_route.size());
  return path.substr(0, path.find('/'));
}

void copy_fields(std::string& head, const Message& message, Names names, const Mask& mask = {}) {
  for (const Field& field : message.fields) {
    if (is_among(lower(field.name), names) && !mask.is_found_in(field.value))
      append_field(head, field.name, field.value);
  }
}

}  // namespace

const Model& find_model(const Grants& grants, std::string_view path) {
  const auto found = std::ranges::find(grants.models, name_in(path), &Model::name);
  if (found == grants.models.end()) {
    throw Error(code::not_granted, "this run was not granted that model; a run gets one with `--model NAME`");
  }
  return *found;
}

Target find_endpoint(const Model& model, const Message& request, const Target& target) {
  std::string_view call = std::string_view(target.path).substr(models_route.size() + model.name.size());
  if (call.starts_with("/v1/")) call.remove_prefix(3);
  const bool openai = model.api == Model::Api::openai;
  if (request.method != "POST" ||
      !(openai ? is_among(call, {"/chat/completions", "/responses"}) : call == "/messages")) {
    throw Error(reason::not_inference, "the model " + model.name + " takes only POST " +
                                           (openai ? "chat/completions and responses" : "v1/messages"));
  }
  std::string query = model.url.query;
  if (target.query == "?beta=true") query += query.empty() ? "beta=true" : "&beta=true";
  return {Target::Kind::outside, model.url.server, model.url.tls, model.url.path + std::string(call),
          query.empty() ? "" : "?" + query};
}

ModelRequest prepare_model_request(const Model& model, const Target& endpoint, std::string_view body) {
  // The parser would take a NUL for the end.
  if (body.find('\0') != std::string_view::npos) throw bad_body("holds a NUL byte");
  Inspector inspector(model.provider_tools);
  Json::sax_parse(body, &inspector);
  Members members = members_of(trimmed(body));
  refuse_other_services(members, model);
  const std::string_view stream = value_of(members, "stream");
  if (!is_among(stream, {"true", "false", "null"})) throw bad_body("has a `stream` that is not true or false");

  ModelRequest prepared;
  const std::string name = Json(model.model).dump();
  if (!model.model.empty()) members["model"] = name;
  std::string options_text;
  if (stream == "true" && endpoint.path.ends_with("/chat/completions")) {
    const std::string_view given = value_of(members, "stream_options");
    Members options = members_of(given == "null" ? "{}" : given);
    prepared.hide_usage = std::exchange(options["include_usage"], "true") != "true";
    members["stream_options"] = options_text = text_of(options);
  }
  prepared.body = text_of(members);

  // A token is at least one byte.
  prepared.most_tokens = std::ssize(prepared.body) + most_output(members, endpoint.path);
  return prepared;
}

std::string outgoing_model_head(const Model& model, const Target& endpoint, const Message& request, std::size_t length,
                                const Network* relay) {
  std::string head = start_request("POST", endpoint, relay);
  copy_fields(head, request, {"accept", "anthropic-beta", "anthropic-version", "openai-beta", "user-agent"});
  if (!model.key.empty() && model.api == Model::Api::openai) append_field(head, "Authorization", "Bearer " + model.key);
  if (!model.key.empty() && model.api == Model::Api::anthropic) append_field(head, "X-Api-Key", model.key);
  head += "Accept-Encoding: identity\r\nContent-Type: application/json\r\n";
  append_field(head, "Content-Length", std::to_string(length));
  return head += "\r\n";
}

std::string incoming_model_head(const Message& response, const Mask& mask) {
  std::string head =
      "HTTP/1.1 " + std::to_string(response.status) + (response.status == 200 ? " OK\r\n" : " From the provider\r\n");
  copy_fields(head, response,
              {"cache-control", "content-type", "request-id", "retry-after", "retry-after-ms", "x-request-id",
               "x-should-retry"},
              mask);
  return head;
}

}  // namespace sandmoat::egress
