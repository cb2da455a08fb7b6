#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <sandmoat/types.hpp>

/// Allow-lists, and the interface that says what they mean.
namespace sandmoat {

struct HostPort {
  std::string host;        ///< Canonical.
  std::uint16_t port = 0;  ///< 0 where none was given.
  bool operator==(const HostPort&) const = default;
  [[nodiscard]] std::string text() const { return port == 0 ? host : host + ":" + std::to_string(port); }
};

/// One entry of an allow-list.
struct Rule {
  std::string host;                  ///< Canonical, or `*.` and a canonical name.
  std::uint16_t port = 0;            ///< 0 for 80 and 443.
  std::vector<std::string> methods;  ///< Empty for any.
  std::vector<std::string> paths;    ///< Patterns for `Matcher::path_matches`. Empty for any.
  bool tcp = false;                  ///< Any bytes may pass unread. Then it has one exact host and port.
  bool operator==(const Rule&) const = default;
};

/// How the server reads hostnames, paths and allow-lists. A plugin gets it from `Host::matcher`, and must not decide
/// these things itself, so that it agrees with the server and gains its security fixes. No method blocks.
class Matcher : public Interface {
 public:
  /// The one spelling of a host: a name in lower case with no trailing dot, a dotted quad, or IPv6 in brackets.
  /// Empty for anything else, including what only some programs read as an address, such as `0x7f.1`.
  [[nodiscard]] virtual std::optional<std::string> canonical_host(std::string_view text) const = 0;
  /// Reads `HOST` or `HOST:PORT`.
  [[nodiscard]] virtual std::optional<HostPort> parse_host_port(std::string_view text) const = 0;
  /// `*.a.test` matches every name below `a.test`, at any depth, but not `a.test` itself. `host` is canonical.
  [[nodiscard]] virtual bool host_matches(std::string_view pattern, std::string_view host) const = 0;
  /// The path with its escapes decoded. Empty if servers disagree on what it names: it has a dot segment, an empty
  /// segment, a parameter, a backslash, a control character or a second layer of escapes.
  [[nodiscard]] virtual std::optional<std::string> plain_path(std::string_view path) const = 0;
  /// `*` stands for any text within a segment, and `**` for any text. To judge a request, use `permits`.
  [[nodiscard]] virtual bool path_matches(std::string_view pattern, std::string_view path) const = 0;

  /// Whether the rule is about this host and port.
  [[nodiscard]] virtual bool covers(const Rule& rule, const HostPort& to) const = 0;
  /// Whether the rule permits only some requests to the hosts that it covers, so that a gateway must see each one.
  [[nodiscard]] virtual bool is_narrowed(const Rule& rule) const = 0;
  /// Whether the rule permits this request. `path` is as the client wrote it, without the query.
  [[nodiscard]] virtual bool permits(const Rule& rule, const HostPort& to, std::string_view method,
                                     std::string_view path) const = 0;
};

}  // namespace sandmoat
