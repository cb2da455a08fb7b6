#include "answers.hpp"

#include <ctime>

#include <nlohmann/json.hpp>

#include <sandmoat/grants.hpp>
#include <sandmoat/model_apis.hpp>
#include <sandmoat/rule_helpers.hpp>
#include <sandmoat/time.hpp>

#include "message.hpp"
#include "reasons.hpp"

namespace sandmoat::egress {
namespace {

using Ordered = nlohmann::ordered_json;

struct Meaning {
  std::string_view code;
  int status;
  bool refusal;
  const char* openai;
  const char* anthropic;
};

// Clients of both APIs retry 408, 409, 429 and 5xx, so a spent budget is 402.
constexpr auto meanings = std::to_array<Meaning>({
    {code::invalid, 400, true, "invalid_request_error", "invalid_request_error"},
    {code::over_budget, 402, true, "insufficient_quota", "billing_error"},
    {code::not_found, 404, false, "invalid_request_error", "not_found_error"},
    {code::method_not_allowed, 405, false, "invalid_request_error", "invalid_request_error"},
    {code::conflict, 409, false, "invalid_request_error", "invalid_request_error"},
    {code::too_large, 413, true, "invalid_request_error", "request_too_large"},
    {code::unsupported, 422, false, "invalid_request_error", "invalid_request_error"},
    {code::limit_reached, 429, true, "rate_limit_error", "rate_limit_error"},
    {reason::bad_gateway, 502, false, "server_error", "api_error"},
    {reason::unmaskable, 502, true, "server_error", "api_error"},
    {reason::disconnected, 400, false, "invalid_request_error", "invalid_request_error"},
    {code::unavailable, 503, false, "server_error", "api_error"},
    {code::no_space, 507, true, "server_error", "api_error"},
});
constexpr Meaning forbidden{code::forbidden, 403, true, "permission_error", "permission_error"};

const Meaning& meaning_of(const Error& error) {
  const auto* found = std::ranges::find(meanings, error.code(), &Meaning::code);
  return found == meanings.end() ? forbidden : *found;
}

Answer answer(int status, std::string phrase, const char* type, const Ordered& body) {
  std::ranges::replace_if(phrase, [](char c) { return c < ' ' || c > '~'; }, '?');
  Answer made{"HTTP/1.1 " + std::to_string(status) + " " + phrase + "\r\n",
              body.dump(-1, ' ', false, Ordered::error_handler_t::replace) + "\n"};
  append_field(made.head, "Content-Type", type);
  return made;
}

Answer failure(const Error& error, const char* type, const Ordered& body) {
  Answer made = answer(meaning_of(error).status, error.what(), type, body);
  append_field(made.head, "Sandmoat-Error", error.code());
  return made;
}

Ordered or_null(const std::string& text) { return text.empty() ? Ordered() : Ordered(text); }

std::string to_the_second(Time time) { return format_time(time).substr(0, std::strlen("2030-01-31T12:00:00")) + "Z"; }

}  // namespace

bool is_refusal(const Error& error) { return meaning_of(error).refusal; }

Answer problem(const Error& error, const HostPort& to) {
  Ordered body{
      {"type", "about:blank"}, {"status", meaning_of(error).status}, {"code", error.code()}, {"detail", error.what()}};
  if (!to.host.empty()) body.update({{"host", to.host}, {"port", to.port}});
  return failure(error, "application/problem+json", body);
}

Answer provider_error(const Error& error, Model::Api api) {
  const Meaning& meaning = meaning_of(error);
  const std::string message = std::string("sandmoat: ") + error.what();
  const Ordered openai{
      {"error", {{"message", message}, {"type", meaning.openai}, {"param", nullptr}, {"code", error.code()}}}};
  const Ordered anthropic{{"type", "error"}, {"error", {{"type", meaning.anthropic}, {"message", message}}}};
  const Ordered gemini{{"error", {{"code", meaning.status}, {"message", message}, {"status", error.code()}}}};
  if (api == Model::Api::gemini) return failure(error, "application/json", gemini);
  return failure(error, "application/json", api == Model::Api::openai ? openai : anthropic);
}

Answer list_ports(const std::set<std::uint16_t>& ports) { return answer(200, "OK", "application/json", ports); }

Answer describe(const Identity& caller, std::optional<std::int64_t> tokens_left) {
  Ordered credentials = Ordered::array();
  for (const Credential& credential : caller.grants.credentials) {
    credentials.push_back({{"name", credential.name}, {"hosts", rules_as<Ordered>(credential.hosts)}});
  }
  Ordered models = Ordered::array();
  for (const Model& model : caller.grants.models) {
    models.push_back({{"name", model.name}, {"api", facts_of(model.api).name}, {"model", or_null(model.model)}});
  }
  const ServiceGrant* drive = find_grant(caller.grants.services, "drive");
  Ordered connectors = Ordered::array();
  if (const ServiceGrant* grant = find_grant(caller.grants.services, "connectors")) {
    for (const Upstream& upstream : grant->upstreams) {
      connectors.push_back(
          {{"name", upstream.name}, {"tools", upstream.operations ? Ordered(*upstream.operations) : Ordered()}});
    }
  }
  Ordered services = Ordered::array();
  Ordered grants = Ordered::object();
  for (const ServiceGrant& grant : caller.grants.services) {
    if (!grant.route.starts_with(services_prefix)) continue;
    services.push_back(service_name(grant.route));
    if (!grant.parameters.empty()) grants[service_name(grant.route)] = values_as<Ordered>(grant.parameters);
  }
  return answer(200, "OK", "application/json",
                {{"id", caller.run},
                 {"project", caller.project},
                 {"task", or_null(caller.task)},
                 {"agent", or_null(caller.agent)},
                 {"sandbox", {{"name", caller.sandbox}, {"address", caller.address}}},
                 {"identity", caller.attested ? "attested" : "key"},
                 {"expires_at", to_the_second(caller.expires_at)},
                 {"allow", rules_as<Ordered>(caller.grants.allow)},
                 {"credentials", credentials},
                 {"models", models},
                 {"drive",
                  {{"access", parameter_or<std::string>(drive, "access", "none")},
                   {"prefix", parameter_or<std::string>(drive, "prefix", "")}}},
                 {"connectors", connectors},
                 {"search", find_grant(caller.grants.services, "search") != nullptr},
                 {"services", services},
                 {"grants", grants},
                 {"tokens_left", tokens_left ? Ordered(*tokens_left) : Ordered()}});
}

}  // namespace sandmoat::egress
