#include "host/input/rules.hpp"

#include "core/rules.hpp"
#include "host/input/text.hpp"
#include "host/install/install.hpp"
#include "host/net/suffixes.hpp"

namespace sandmoat::host {
namespace {

constexpr std::size_t max_paths = 1000;  // In a whole list, as one request may be held against each of them.

// An empty list could be meant as "none" or as "any".
std::vector<Field> narrowing(const Field& list, std::size_t most) {
  std::vector<Field> items = list.items(most);
  if (list && items.empty()) list.fail("must not be empty; leave it out to permit any");
  return items;
}

std::string read_method(const Field& item) {
  std::string method = item.required(item.text(32));
  if (method.empty() || method == "CONNECT" ||
      method.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ-") != std::string::npos) {
    item.fail("must be a method in capitals, such as GET, and not " + quote(method));
  }
  return method;
}

std::string read_path(const Field& item) {
  std::string pattern = item.required(item.text(core::max_path_pattern));
  const bool written_as_sent = std::ranges::all_of(pattern, [](char c) { return c > ' ' && c <= '~'; });
  if (!written_as_sent || !core::plain_path(pattern) || lower(pattern).find("%2a") != std::string::npos) {
    item.fail("must be a percent-encoded path such as /public/**, with no query, `..`, `//` or `;`, not " +
              quote(pattern));
  }
  return pattern;
}

Rule read_tcp_rule(const std::string& text, const Field& where) {
  const auto to = core::parse_host_port(std::string_view(text).substr(tcp_scheme.size()));
  if (!to || to->port == 0) where.fail("must be tcp://HOST:PORT, with one exact host and a port, not " + quote(text));
  return {.host = to->host, .port = to->port, .tcp = true};
}

Rule read_rule(const Field& entry) {
  if (!entry.is_text()) entry.only({"host", "methods", "paths"});
  const Field host = entry.is_text() ? entry : entry["host"];
  const std::string text = host.required(host.text());
  if (lower(text).starts_with(tcp_scheme)) {
    if (entry["methods"] || entry["paths"]) {
      entry.fail("cannot have `methods` or `paths`, because the gateway does not read what a tcp:// entry carries");
    }
    return read_tcp_rule(text, host);
  }
  Rule rule = read_host_pattern(text, host);
  if (rule.host.starts_with('*') && load_module<SuffixModule>().is_public(rule.host.substr(2).c_str())) {
    host.fail("cannot be " + quote(text) + ": " + rule.host.substr(2) +
              " is a public suffix, so anyone can have a name below it");
  }
  for (const Field& item : narrowing(entry["methods"], 32)) rule.methods.push_back(read_method(item));
  for (const Field& item : narrowing(entry["paths"], max_paths)) rule.paths.push_back(read_path(item));
  return rule;
}

}  // namespace

Rule read_host_pattern(const std::string& text, const Field& where) {
  const std::string wildcard = text.starts_with("*.") ? "*." : "";
  const HostPort parsed = core::parse_host_port(text.substr(wildcard.size())).value_or(HostPort());
  if (parsed.host.empty() || (!wildcard.empty() && is_address(parsed.host))) {
    std::string hint = text.starts_with('*') && wildcard.empty() ? "; no entry stands for every host" : "";
    if (text.find('/') != std::string::npos) hint = "; leave out the scheme and the path";
    where.fail("must be HOST, *.HOST or HOST:PORT in ASCII, not " + quote(text) + hint);
  }
  return {wildcard + parsed.host, parsed.port};
}

std::vector<Rule> read_rules(const Field& list) {
  std::vector<Rule> rules;
  std::size_t paths = 0;
  for (const Field& entry : list.items(core::max_entries)) {
    paths += rules.emplace_back(read_rule(entry)).paths.size();
    if (paths > max_paths) list.fail("has more than 1000 paths in all", code::too_large);
  }
  return rules;
}

}  // namespace sandmoat::host
