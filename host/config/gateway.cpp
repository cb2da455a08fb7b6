#include "host/config/gateway.hpp"

#include <sandmoat/base64.hpp>
#include <sandmoat/model_apis.hpp>

#include "core/rules.hpp"
#include "host/input/credentials.hpp"
#include "host/input/grants.hpp"
#include "host/input/pem.hpp"
#include "host/input/rules.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

std::string read_host_alone(const std::string& text, const Field& where) {
  if (text.starts_with('.')) where.fail("must be written " + quote("*" + text));
  const Rule rule = read_host_pattern(text, where);
  if (rule.port != 0) where.fail("must name a host with no port");
  return rule.host;
}

Pin read_pin(const Field& entry) {
  if (entry && !entry.is_text()) entry.fail(R"(must be an address in quotes, as in "mirror.internal" = "10.0.0.7")");
  const std::string text = entry.required(entry.text());
  const std::size_t slash = text.find('/');
  Pin pin{read_host_alone(entry.key(), entry), text.substr(0, slash)};
  const bool v6 = pin.address.find(':') != std::string::npos;
  const std::int64_t bits = slash == std::string::npos ? 0 : whole_number(text.substr(slash + 1)).value_or(-1);
  const std::string address = core::canonical_host(v6 ? "[" + pin.address + "]" : pin.address).value_or("");
  if (!is_address(address) || bits < 0 || bits > (v6 ? 128 : 32)) {
    entry.fail("must be an address such as 10.0.0.7, or a range such as 10.0.0.0/8, not " + quote(text));
  }
  pin.address = unbracketed(address);
  if (slash != std::string::npos) pin.bits = static_cast<unsigned>(bits);
  return pin;
}

// A command that embeds a host is not kept from working by a secret that its run does not ask for.
std::string read_secret(const Field& field, const std::string& table, Role role, core::Policy& policy) {
  try {
    std::string secret = field.secret(Following::yes).value_or("");
    if (!fits_a_header(secret)) field.fail("holds a line break or another control character");
    return secret;
  } catch (const Error& error) {
    if (role == Role::server || field.is_text()) throw;
    policy.unreadable[table] = error.what();
    return "";
  }
}

// `section` is the table's parent.
ValueReader secrets_of(const Field& table, const std::string& section, Role role, core::Policy& policy) {
  return [name = section + "." + table.key(), role, &policy](const Field& value) {
    return read_secret(value, name, role, policy);
  };
}

void read_model_headers(const Field& table, const ValueReader& read_value, Model& model) {
  model.key_header = table["key_header"].text(128).value_or("");
  if (table["key_header"]) require_header_name(model.key_header, table["key_header"]);
  const std::string key_header = lower(model.key_header.empty() ? facts_of(model.api).key_header : model.key_header);
  for (const Field& header : table["headers"].members(32)) {
    require_header_name(header.key(), header);
    const std::string name = lower(header.key());
    if (name == "content-type" || name == "accept-encoding") header.fail("is set by the gateway");
    if (name == key_header && table["key"]) header.fail("is the header that carries `key`");
    const std::string value = header.is_table() ? read_value(header) : header.required(header.text());
    if (!fits_a_header(value)) header.fail("must not hold a control character");
    if (!model.headers.emplace(name, value).second) header.fail("names " + name + " a second time");
    if (header.is_table()) model.secrets.push_back(value);
  }
}

// `section` is the table's parent, and `operations` is its key for those.
Upstream read_upstream(const Field& table, const std::string& section, const std::string& operations, Role role,
                       core::Policy& policy) {
  table.only({"url", "header", "prefix", "username", "value", operations});
  const bool keyed = table["value"] || table["header"] || table["prefix"] || table["username"];
  const Credential credential =
      keyed ? read_secret_header(table, secrets_of(table, section, role, policy)) : Credential();
  Upstream upstream{table.key(), read_url(table["url"]), credential.header, credential.value, credential.secrets};
  if (keyed && !table["header"] && !table["prefix"] && !table["username"]) upstream.value.insert(0, "Bearer ");
  // Some servers redirect a path that lacks its last slash.
  if (path_in(table["url"].text().value_or("")).ends_with('/')) upstream.url.path += "/";
  if (table[operations]) upstream.operations = table[operations].texts(1000, 128);
  return upstream;
}

}  // namespace

// No message shows the text, which may hold a password.
Url read_url(const Field& field) {
  const auto parsed = parse_url(field.required(field.text()), core::matcher());
  if (!parsed) field.fail("must be a URL such as https://HOST[:PORT]/PATH, with no user name or password");
  Url url = *parsed;
  while (url.path.ends_with('/')) url.path.pop_back();
  return url;
}

Model read_model(const Field& table, Role role, core::Policy& policy) {
  table.only({"api", "url", "model", "key", "key_header", "headers", "provider_tools", "pass_members", "stream_options",
              "context_window", "max_output_tokens"});
  const ModelApi& api = *find_model_api(table["api"].choice({"openai", "anthropic", "gemini"}).value_or("openai"));
  if (!table["api"] && !table["url"] && !table.is_skipped()) table["api"].fail("is required where there is no `url`");
  const ValueReader read_value = secrets_of(table, "models", role, policy);
  Model model{.name = table.key(),
              .api = api.api,
              .url = table["url"] ? read_url(table["url"]) : Url{true, {api.host, 443}, api.version},
              .model = table["model"].text(1024).value_or(""),
              .key = read_value(table["key"]),
              .provider_tools = table["provider_tools"].boolean().value_or(false),
              .context_window = table["context_window"].integer(1024, INT32_MAX),
              .max_output_tokens = table["max_output_tokens"].integer(1, INT32_MAX),
              .pass_members = table["pass_members"].texts(100, 64),
              .stream_options = table["stream_options"].boolean().value_or(true)};
  read_model_headers(table, read_value, model);
  // OpenAI's clients take a base URL with the version, and the others' clients one without it.
  const bool has_version = model.url.path.ends_with("/v1") || model.url.path.ends_with(api.version);
  if (api.api != Model::Api::openai && !has_version) model.url.path += api.version;
  return model;
}

Network read_network(const Field& table, bool for_secret_sources) {
  table.only({"ca_files", "hosts", "proxy", "proxy_credentials", "proxy_resolves", "no_proxy"});
  Network network;
  for (const Field& item : table["ca_files"].items(100)) {
    const std::string path = item.required(item.path());
    const auto text = read_file(path, 1 * MiB);
    if (!text) item.fail("cannot be read from " + path + ": " + errno_text(errno));
    const std::string certificates = text->size() > 1 * MiB ? "" : certificates_in(*text);
    if (certificates.empty()) item.fail("must be at most 1MiB of certificates as PEM, which " + path + " is not");
    network.authorities += certificates;
  }
  for (const Field& entry : table["hosts"].members(1000)) {
    const Pin& pin = network.pins.emplace_back(read_pin(entry));
    if (std::ranges::count(network.pins, pin.host, &Pin::host) > 1) entry.fail("names " + pin.host + " a second time");
  }
  // The most specific comes first.
  std::ranges::sort(network.pins, std::greater(),
                    [](const Pin& pin) { return std::pair(!pin.host.starts_with('*'), pin.host.size()); });

  if (!table["proxy"] && table["proxy"].is_skipped()) return network;
  if (!table["proxy"]) {
    for (const char* key : {"proxy_credentials", "proxy_resolves", "no_proxy"}) {
      if (table[key]) table[key].fail("needs `egress.proxy`");
    }
    return network;
  }
  const Url proxy = read_url(table["proxy"]);
  if (proxy.tls || !proxy.path.empty() || !proxy.query.empty() ||
      table["proxy"].text().value_or("").rfind(':') == std::strlen("http")) {
    table["proxy"].fail("must be http://HOST:PORT");
  }
  network.proxy = proxy.server;
  const bool is_unknown_yet = for_secret_sources && table["proxy_credentials"]["from"];
  if (const auto secret = is_unknown_yet ? std::nullopt : table["proxy_credentials"].secret()) {
    if (secret->find(':') == std::string::npos) table["proxy_credentials"].fail("must hold USER:PASSWORD");
    network.proxy_authorization = "Basic " + to_base64(*secret);
  }
  network.proxy_resolves = table["proxy_resolves"].boolean().value_or(false);
  for (const Field& item : table["no_proxy"].items(1000)) {
    network.no_proxy.push_back(read_host_alone(item.required(item.text()), item));
  }
  return network;
}

void read_grantable(const Field& root, Role role, core::Policy& policy) {
  for (const Field& table : root["credentials"].named_members(1000)) {
    table.only({"hosts", "header", "prefix", "username", "value", "plain_http"});
    policy.credentials[table.key()] = read_credential(table, secrets_of(table, "credentials", role, policy));
  }
  for (const Field& table : root["models"].named_members(1000)) {
    policy.models[table.key()] = read_model(table, role, policy);
  }
  for (const Field& table : root["connectors"].named_members(1000)) {
    policy.upstreams[connectors_route][table.key()] = read_upstream(table, "connectors", "tools", role, policy);
  }
  for (const Field& service : root["upstreams"].named_members(100)) {
    if (service.key() == connectors_route) service.fail("must be written as `[connectors.NAME]`");
    for (const Field& table : service.named_members(1000)) {
      policy.upstreams[route_named(service.key())][table.key()] =
          read_upstream(table, "upstreams." + service.key(), "operations", role, policy);
    }
  }
}

}  // namespace sandmoat::host
