#include "host/config/gateway.hpp"

#include <sandmoat/base64.hpp>

#include "core/rules.hpp"
#include "host/input/grants.hpp"
#include "host/input/pem.hpp"
#include "host/input/rules.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

bool fits_a_header(std::string_view text) {
  return std::ranges::none_of(text, [](unsigned char c) { return c < ' ' || c == 0x7f; });
}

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

std::string read_header(const Field& field) {
  constexpr std::array reserved{"connection", "content-length",      "expect",           "host",
                                "keep-alive", "proxy-authorization", "proxy-connection", "te",
                                "trailer",    "transfer-encoding",   "upgrade"};
  std::string name = field.text(128).value_or("Authorization");
  std::string plain = lower(name);
  std::ranges::replace(plain, '_', '-');
  if (name.empty() || plain.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") != std::string::npos ||
      std::ranges::find(reserved, plain) != reserved.end()) {
    field.fail("must name a header that can carry a secret, such as X-Api-Key, not " + quote(name));
  }
  return name;
}

// The keys that make a header of a secret. `section` is the table's parent.
Credential read_secret_header(const Field& table, const std::string& section, Role role, core::Policy& policy) {
  Credential credential{.name = table.key(),
                        .header = read_header(table["header"]),
                        .secrets = {read_secret(table["value"], section + "." + table.key(), role, policy)}};
  if (!table["value"] && !table["value"].is_skipped()) table["value"].fail("is required");
  std::string prefix = table["prefix"].text().value_or("");
  if (!fits_a_header(prefix)) table["prefix"].fail("must not hold a control character");
  if (const auto user = table["username"].text()) {
    if (table["prefix"]) table["prefix"].fail("cannot go with `username`, which makes the header Basic");
    if (user->find(':') != std::string::npos) table["username"].fail("must not hold a colon");
    prefix = "Basic ";
    credential.secrets.push_back(to_base64(*user + ":" + credential.secrets.front()));
  }
  credential.value = prefix + credential.secrets.back();
  return credential;
}

Credential read_credential(const Field& table, Role role, core::Policy& policy) {
  table.only({"hosts", "header", "prefix", "username", "value", "plain_http"});
  std::vector<Rule> hosts = read_rules(table["hosts"]);
  if (hosts.empty() && !table["hosts"].is_skipped())
    table["hosts"].fail("is required: the hosts that the secret may go to");
  if (std::ranges::any_of(hosts, &Rule::tcp)) {
    table["hosts"].fail("cannot have a tcp:// entry, because the gateway can add a secret only to HTTP");
  }
  Credential credential = read_secret_header(table, "credentials", role, policy);
  credential.hosts = std::move(hosts);
  credential.plain_http = table["plain_http"].boolean().value_or(false);
  return credential;
}

// `section` is the table's parent, and `operations` is its key for those.
Upstream read_upstream(const Field& table, const std::string& section, const std::string& operations, Role role,
                       core::Policy& policy) {
  table.only({"url", "header", "prefix", "username", "value", operations});
  const bool keyed = table["value"] || table["header"] || table["prefix"] || table["username"];
  const Credential credential = keyed ? read_secret_header(table, section, role, policy) : Credential();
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
  table.only({"api", "url", "model", "key", "provider_tools", "context_window", "max_output_tokens"});
  const bool is_anthropic = table["api"].choice({"openai", "anthropic"}) == "anthropic";
  const Url official{true, {is_anthropic ? "api.anthropic.com" : "api.openai.com", 443}, "/v1"};
  if (!table["api"] && !table["url"] && !table.is_skipped()) table["api"].fail("is required where there is no `url`");
  Model model{.name = table.key(),
              .api = is_anthropic ? Model::Api::anthropic : Model::Api::openai,
              .url = table["url"] ? read_url(table["url"]) : official,
              .model = table["model"].text(1024).value_or(""),
              .key = read_secret(table["key"], "models." + table.key(), role, policy),
              .provider_tools = table["provider_tools"].boolean().value_or(false),
              .context_window = table["context_window"].integer(1024, INT32_MAX),
              .max_output_tokens = table["max_output_tokens"].integer(1, INT32_MAX)};
  // Anthropic's clients take a base URL without it, and OpenAI's one with it.
  if (is_anthropic && !model.url.path.ends_with("/v1")) model.url.path += "/v1";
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
    policy.credentials[table.key()] = read_credential(table, role, policy);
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
