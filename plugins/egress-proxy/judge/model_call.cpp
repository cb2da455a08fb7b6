#include "model_call.hpp"

#include <sandmoat/model_apis.hpp>

#include "names.hpp"
#include "reasons.hpp"

namespace sandmoat::egress {
namespace {

using Kind = ModelCall::Kind;

struct Route {
  Model::Api api;
  std::string_view path;  // In Gemini's format, what follows the model's name.
  Kind kind;
};

constexpr auto posted_routes = std::to_array<Route>({
    {Model::Api::openai, "/chat/completions", Kind::chat},
    {Model::Api::openai, "/responses", Kind::responses},
    {Model::Api::openai, "/responses/compact", Kind::responses},
    {Model::Api::openai, "/responses/input_tokens", Kind::counting},
    {Model::Api::openai, "/embeddings", Kind::embedding},
    {Model::Api::anthropic, "/messages", Kind::messages},
    {Model::Api::anthropic, "/messages/count_tokens", Kind::counting},
    {Model::Api::gemini, ":generateContent", Kind::content},
    {Model::Api::gemini, ":streamGenerateContent", Kind::content},
    {Model::Api::gemini, ":countTokens", Kind::counting},
    {Model::Api::gemini, ":embedContent", Kind::embedding},
    {Model::Api::gemini, ":batchEmbedContents", Kind::embedding},
});
constexpr std::string_view model_list = "/models";

std::string_view name_in(std::string_view path) {
  path.remove_prefix(models_route.size());
  return path.substr(0, path.find('/'));
}

// Whether the path is `/models/NAME`, with a name that can lead nowhere else.
bool names_one_model(std::string_view path) {
  if (!path.starts_with(models_route)) return false;
  const std::string name = lower(path.substr(models_route.size()));
  return !name.empty() && name.front() != '.' &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-") == std::string::npos;
}

Error not_a_route(const Model& model) {
  std::vector<std::string> paths;
  for (const Route& route : posted_routes) {
    if (route.api != model.api) continue;
    paths.push_back(route.path.starts_with(':') ? "models/MODEL" + std::string(route.path)
                                                : std::string(route.path.substr(1)));
  }
  return {reason::not_inference, "the model " + model.name + " takes only GET models, and POST " + join(paths, ", ")};
}

// Of the sandbox's query, only the parts that choose the form of the answer or a page of a list go on.
std::string query_for(const Model& model, std::string_view given) {
  std::vector<std::string> parts;
  if (!model.url.query.empty()) parts.push_back(model.url.query);
  for (const std::string& part : split(given.substr(given.empty() ? 0 : 1), '&')) {
    const std::string_view name = std::string_view(part).substr(0, part.find('='));
    const bool pages = is_among(name, {"limit", "after_id", "before_id", "pageSize", "pageToken"}) &&
                       part.find(';') == std::string::npos;
    if (pages || is_among(part, {"beta=true", "alt=sse"})) parts.push_back(part);
  }
  return parts.empty() ? "" : "?" + join(parts, "&");
}

void copy_fields(std::string& head, const Message& message, Names names, const Headers& replaced, const Mask& mask) {
  for (const Field& field : message.fields) {
    const std::string name = lower(field.name);
    if (is_among(name, names) && !replaced.contains(name) && !mask.is_found_in(field.value)) {
      append_field(head, field.name, field.value);
    }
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

ModelCall find_call(const Model& model, std::string_view method, const Target& target) {
  std::string path = target.path.substr(models_route.size() + model.name.size());
  for (const std::string_view version : {"/v1/", "/v1beta/"}) {
    if (path.starts_with(version)) path.erase(0, version.size() - 1);
  }
  const auto call_of = [&](Kind kind, const std::string& provider_path) {
    return ModelCall{kind,
                     {Target::Kind::outside, model.url.server, model.url.tls, model.url.path + provider_path,
                      query_for(model, target.query)}};
  };
  if (method == "GET" && (path == model_list || names_one_model(path))) return call_of(Kind::listing, path);

  std::string model_path;
  if (const std::size_t colon = path.find(':'); model.api == Model::Api::gemini && colon != std::string::npos) {
    model_path = path.substr(0, colon);
    path.erase(0, colon);
    if (!names_one_model(model_path)) throw not_a_route(model);
    if (!model.model.empty()) model_path = "/" + percent_encode(gemini_name_of(model), true);
  }
  for (const Route& route : posted_routes) {
    if (method == "POST" && route.api == model.api && route.path == path) return call_of(route.kind, model_path + path);
  }
  throw not_a_route(model);
}

std::string gemini_name_of(const Model& model) {
  return model.model.find('/') == std::string::npos ? "models/" + model.model : model.model;
}

std::string outgoing_model_head(const Model& model, const ModelCall& call, const Message& request, std::size_t length,
                                const Network* relay) {
  std::string head = start_request(call.method(), call.endpoint, relay);
  // Codex says in the last three which form its request has, and which cache it belongs with.
  copy_fields(head, request,
              {"accept", "anthropic-beta", "anthropic-version", "openai-beta", "user-agent", "session-id",
               "x-codex-beta-features", "x-openai-internal-codex-responses-lite"},
              model.headers, {});
  for (const auto& [name, value] : model.headers) append_field(head, name, value);
  if (!model.key.empty()) {
    const std::string header = model.key_header.empty() ? facts_of(model.api).key_header : model.key_header;
    append_field(head, header, lower(header) == "authorization" ? "Bearer " + model.key : model.key);
  }
  head += "Accept-Encoding: identity\r\n";
  if (call.kind != Kind::listing) {
    head += "Content-Type: application/json\r\n";
    append_field(head, "Content-Length", std::to_string(length));
  }
  return head += "\r\n";
}

std::string incoming_model_head(const Message& response, const Mask& mask) {
  std::string head =
      "HTTP/1.1 " + std::to_string(response.status) + (response.status == 200 ? " OK\r\n" : " From the provider\r\n");
  copy_fields(head, response,
              {"cache-control", "content-type", "request-id", "retry-after", "retry-after-ms", "x-request-id",
               "x-should-retry"},
              {}, mask);
  return head;
}

}  // namespace sandmoat::egress
