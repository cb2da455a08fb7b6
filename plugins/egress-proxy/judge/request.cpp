#include "request.hpp"

#include "reasons.hpp"

namespace sandmoat::egress {
namespace {

// Frameworks and load balancers take these in place of the method, the path or the host that was judged.
constexpr auto overriding_fields =
    std::to_array<std::string_view>({"forwarded", "x-forwarded-host", "x-host", "x-http-method",
                                     "x-http-method-override", "x-method-override", "x-original-url", "x-rewrite-url"});

constexpr std::size_t max_method = 32;
constexpr std::string_view method_letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZ-";

Error not_listed(const HostPort& to) { return {reason::not_allowed, to.text() + " is not on this run's allow-list"}; }

Error malformed(const std::string& problem) { return {code::invalid, "the request " + problem}; }

HostPort read_authority(const Matcher& matcher, std::string_view text, std::uint16_t usual_port) {
  HostPort to = matcher.parse_host_port(text).value_or(HostPort());
  if (to.port == 0) to.port = usual_port;
  if (to.host.empty() || to.port == 0) throw malformed("names no valid host and port");
  return to;
}

// Takes `scheme://authority` from the front of `text`.
Target take_origin(const Matcher& matcher, std::string_view& text) {
  Target target{.kind = Target::Kind::outside, .tls = equal_in_any_case(text.substr(0, 8), "https://")};
  if (!target.tls && !equal_in_any_case(text.substr(0, 7), "http://")) throw malformed("names no http or https URL");
  text.remove_prefix(target.tls ? 8 : 7);
  const std::string_view authority = text.substr(0, text.find_first_of("/?"));
  target.to = read_authority(matcher, authority, target.tls ? 443 : 80);
  text.remove_prefix(authority.size());
  return target;
}

bool any_covers(const Matcher& matcher, const std::vector<Rule>& rules, const HostPort& to) {
  return std::ranges::any_of(rules, [&](const Rule& rule) { return matcher.covers(rule, to); });
}

bool has_credential(const Matcher& matcher, const Grants& grants, const HostPort& to) {
  return std::ranges::any_of(grants.credentials,
                             [&](const Credential& credential) { return any_covers(matcher, credential.hosts, to); });
}

void refuse_overrides(const Message& request) {
  // Both ask the server to send the request back, with the secret in it.
  if (request.method == "TRACE" || request.method == "TRACK") {
    throw Error(reason::outside_rule,
                std::string(request.method) + " cannot go to a host with a credential, a rule or a policy");
  }
  for (const std::string_view name : overriding_fields) {
    if (request.count(name) == 0) continue;
    throw Error(reason::outside_rule,
                "the header " + std::string(name) + " cannot go to a host with a credential, a rule or a policy");
  }
}

bool is_overridden(const Field& field, const Overrides& overrides) {
  return std::ranges::any_of(overrides, [&](const auto& other) { return field.is(other.first); });
}

void append_overrides(std::string& head, const Overrides& overrides) {
  for (const auto& [name, value] : overrides) {
    if (!value.empty()) append_field(head, name, value);
  }
}

}  // namespace

Target read_target(const Matcher& matcher, const Message& request, const Target* tunnel) {
  if (request.method.size() > max_method ||
      request.method.find_first_not_of(method_letters) != std::string_view::npos) {
    throw malformed("has a method that is not a word in capitals");
  }
  std::string_view text = request.target;
  if (request.method == "CONNECT") {
    if (tunnel != nullptr || !request.done()) throw malformed("is a CONNECT within a tunnel, or with a body");
    return {.kind = Target::Kind::tunnel, .to = read_authority(matcher, text, 0)};
  }
  if (!request.http10 && request.count("host") == 0) throw malformed("has no Host");
  if (text.find('#') != std::string_view::npos) throw malformed("has a fragment in its URL");

  Target target;
  if (!text.starts_with('/')) {
    target = take_origin(matcher, text);
    if (tunnel != nullptr && (target.to != tunnel->to || target.tls != tunnel->tls)) {
      throw Error(reason::host_mismatch,
                  "a tunnel to " + tunnel->to.text() + " cannot carry a request for another origin");
    }
  } else if (tunnel != nullptr) {
    target = {.kind = Target::Kind::outside, .to = tunnel->to, .tls = tunnel->tls};
  }
  const std::size_t query = std::min(text.find('?'), text.size());
  target.path = query == 0 ? "/" : text.substr(0, query);
  target.query = text.substr(query);
  return target;
}

void require_same_host(const Matcher& matcher, const Message& request, const Target& target) {
  if (request.count("host") == 0) return;
  if (read_authority(matcher, request.value("host"), target.to.port) != target.to) {
    throw Error(reason::host_mismatch, "a request to " + target.to.text() + " cannot name another Host");
  }
}

bool asks_for_websocket(const Message& request) {
  return request.method == "GET" && !request.http10 && request.framing != Message::Framing::chunked &&
         request.length == 0 && request.lists("connection", "upgrade") &&
         equal_in_any_case(request.value("upgrade"), "websocket");
}

bool is_listed(const Matcher& matcher, const Grants& grants, const HostPort& to) {
  return has_credential(matcher, grants, to) || any_covers(matcher, grants.allow, to);
}

std::set<std::uint16_t> ports_of(const Matcher& matcher, const Grants& grants, const std::string& host) {
  const std::set<std::uint16_t> web_ports{80, 443};
  std::set<std::uint16_t> ports = grants.approval_timeout ? web_ports : std::set<std::uint16_t>();
  const auto take = [&](const std::vector<Rule>& rules) {
    for (const Rule& rule : rules) {
      if (!matcher.host_matches(rule.host, host)) continue;
      if (rule.port == 0) ports.insert(web_ports.begin(), web_ports.end());
      if (rule.port != 0) ports.insert(rule.port);
    }
  };
  take(grants.allow);
  for (const Credential& credential : grants.credentials) take(credential.hosts);
  if (ports.empty()) throw not_listed({host});
  return ports;
}

// The core refuses a `tcp://` entry beside a credential, but a reload can give a credential new hosts. It then wins.
Scrutiny judge_tunnel(const Matcher& matcher, const Grants& grants, const HostPort& to) {
  if (has_credential(matcher, grants, to)) return Scrutiny::every_request;
  std::optional<Scrutiny> least;
  for (const Rule& rule : grants.allow) {
    if (!matcher.covers(rule, to)) continue;
    const Scrutiny of_web_entry = matcher.is_narrowed(rule) ? Scrutiny::every_request : Scrutiny::server_name;
    least = std::min(least.value_or(Scrutiny::every_request), rule.tcp ? Scrutiny::none : of_web_entry);
  }
  if (!least) throw not_listed(to);
  return is_inspected(matcher, grants.inspected, to) ? Scrutiny::every_request : *least;
}

std::optional<bool> starts_like_http(std::string_view bytes) {
  const std::size_t method = std::min(bytes.find_first_not_of(method_letters), bytes.size());
  if (method > max_method) return false;
  if (method == bytes.size()) return std::nullopt;
  if (method == 0 || bytes[method] != ' ') return false;
  const std::size_t line_end = bytes.find('\n');
  if (bytes.substr(method).starts_with(" /") || bytes.substr(0, line_end).find(" HTTP/") != std::string_view::npos) {
    return true;
  }
  // A long line is left to the parser, which has the limit.
  return line_end == std::string_view::npos ? (bytes.size() > 1 * KiB ? std::optional(true) : std::nullopt) : false;
}

std::vector<Credential> judge_request(const Matcher& matcher, const Grants& grants, const Message& request,
                                      const Target& target) {
  if (judge_tunnel(matcher, grants, target.to) != Scrutiny::every_request) return {};
  refuse_overrides(request);
  const auto permits = [&](const std::vector<Rule>& rules) {
    return std::ranges::any_of(
        rules, [&](const Rule& rule) { return matcher.permits(rule, target.to, request.method, target.path); });
  };
  std::vector<Credential> applied;
  std::string withheld;
  for (const Credential& credential : grants.credentials) {
    const auto has_its_header = [&](const Credential& earlier) { return Field{earlier.header}.is(credential.header); };
    if (!permits(credential.hosts) || std::ranges::any_of(applied, has_its_header)) continue;
    if (target.tls || credential.plain_http) {
      if (credential.has_lapsed) {
        throw Error(reason::credential_lapsed,
                    "the credential " + credential.name + " has no usable value at present; the server's log says why");
      }
      applied.push_back(credential);
    } else {
      withheld = credential.name;
    }
  }
  if (!applied.empty() || permits(grants.allow)) return applied;
  if (!withheld.empty()) {
    throw Error(reason::plain_http, "the credential " + withheld + " goes to " + target.to.text() +
                                        " only over https, unless it is configured with `plain_http`");
  }
  throw Error(reason::outside_rule,
              "no entry for " + target.to.text() + " permits this method and path" +
                  (matcher.plain_path(target.path) ? "" : ", and no path rule takes an ambiguous path"));
}

std::string start_request(std::string_view method, const Target& target, const Network* relay) {
  const std::string authority = target.to.port == (target.tls ? 443 : 80) ? target.to.host : target.to.text();
  std::string head;
  head.reserve(512);
  head.append(method).append(" ");
  if (relay != nullptr) head.append("http://").append(authority);
  head.append(target.path).append(target.query).append(" HTTP/1.1\r\n");
  append_field(head, "Host", authority);
  if (relay != nullptr && !relay->proxy_authorization.empty()) {
    append_field(head, "Proxy-Authorization", relay->proxy_authorization);
  }
  return head;
}

std::string outgoing_request(const Message& request, const Target& target, const std::vector<Credential>& credentials,
                             const Network* relay, Overrides overrides) {
  std::string head = start_request(request.method, target, relay);
  for (const Credential& credential : credentials) overrides.emplace_back(credential.header, credential.value);
  for (const Field& field : request.fields) {
    if (!is_overridden(field, overrides) && !request.is_local(field)) append_field(head, field.name, field.value);
  }
  append_overrides(head, overrides);
  if (asks_for_websocket(request)) head += "Connection: Upgrade\r\nUpgrade: websocket\r\n";
  if (request.framing == Message::Framing::chunked) head += "Transfer-Encoding: chunked\r\n";
  if (request.framing == Message::Framing::sized) append_field(head, "Content-Length", std::to_string(request.length));
  return head += "\r\n";
}

std::string incoming_response(const Message& response, const Mask& mask, const Overrides& overrides) {
  std::string head;
  head.reserve(1024);
  head.append("HTTP/1.1 ").append(std::to_string(response.status)).append(" ");
  head.append(mask.is_found_in(response.reason) ? "" : response.reason).append("\r\n");
  for (const Field& field : response.fields) {
    // Alt-Svc would send the client to HTTP/3, which cannot leave the sandbox.
    if (response.is_local(field) || field.is("alt-svc") || is_overridden(field, overrides)) continue;
    if (!mask.is_found_in(field.name) && !mask.is_found_in(field.value)) append_field(head, field.name, field.value);
  }
  append_overrides(head, overrides);
  return head;
}

}  // namespace sandmoat::egress
