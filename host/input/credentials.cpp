#include "host/input/credentials.hpp"

#include <sandmoat/base64.hpp>

#include "host/input/rules.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

constexpr std::size_t most_credentials = 1000;
// Each is unsealed whenever the gateway looks the run up.
constexpr std::size_t most_given = 32;
constexpr std::size_t longest_value = 16 * KiB;

// A caller must not be able to make the server read one of the operator's secrets.
std::string read_literal(const Field& field) {
  if (field && !field.is_text()) field.fail("must be the secret itself, as a string, and not a reference to one");
  std::string secret(trim(field.required(field.bytes(longest_value))));
  if (secret.empty()) field.fail("is empty");
  if (!fits_a_header(secret)) field.fail("holds a line break or another control character");
  return secret;
}

}  // namespace

bool fits_a_header(std::string_view text) {
  return std::ranges::none_of(text, [](unsigned char c) { return c < ' ' || c == 0x7f; });
}

void require_header_name(const std::string& name, const Field& where) {
  constexpr std::array reserved{"connection", "content-length",      "expect",           "host",
                                "keep-alive", "proxy-authorization", "proxy-connection", "te",
                                "trailer",    "transfer-encoding",   "upgrade"};
  std::string plain = lower(name);
  std::ranges::replace(plain, '_', '-');
  if (name.empty() || plain.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") != std::string::npos ||
      std::ranges::find(reserved, plain) != reserved.end()) {
    where.fail("must name a header that can carry a secret, such as X-Api-Key, not " + quote(name));
  }
}

Credential read_secret_header(const Field& table, const ValueReader& read_value) {
  Credential credential{.name = table.key(), .header = table["header"].text(128).value_or("Authorization")};
  require_header_name(credential.header, table["header"]);
  credential.secrets = {read_value(table["value"])};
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

Credential read_credential(const Field& table, const ValueReader& read_value) {
  std::vector<Rule> hosts = read_rules(table["hosts"]);
  if (hosts.empty() && !table["hosts"].is_skipped()) {
    table["hosts"].fail("is required: the hosts that the secret may go to");
  }
  if (std::ranges::any_of(hosts, &Rule::tcp)) {
    table["hosts"].fail("cannot have a tcp:// entry, because the gateway can add a secret only to HTTP");
  }
  Credential credential = read_secret_header(table, read_value);
  credential.hosts = std::move(hosts);
  credential.plain_http = table["plain_http"].boolean().value_or(false);
  return credential;
}

core::CredentialRequest read_credential_request(const Field& list) {
  core::CredentialRequest request;
  for (const Field& item : list.items(most_credentials)) {
    if (item.is_text() || (!item["value"].is_given() && !item["hosts"].is_given())) {
      if (!item.is_text()) item.only({"name"});
      const std::string name = item.required((item.is_text() ? item : item["name"]).name());
      if (std::ranges::count(request.named, name) == 0) request.named.push_back(name);
      continue;
    }
    if (request.given.size() == most_given) list.fail("can have at most 32 items with a `value`", code::too_large);
    item.only({"name", "hosts", "header", "prefix", "username", "value", "plain_http"});
    request.given.push_back(read_credential(item, read_literal));
    request.given.back().name = item["name"].required(item["name"].name());
  }
  return request;
}

}  // namespace sandmoat::host
