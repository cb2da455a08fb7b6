#pragma once

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <bitset>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <sandmoat/text.hpp>

/// What an allow-list entry means. The core and every gateway judge by these same functions.
namespace sandmoat {

inline constexpr std::size_t max_path_pattern = 255;
inline constexpr std::size_t max_judged_path = 4096;

/// The one spelling of a host: a name in lower case with no trailing dot, a dotted quad, or IPv6 in brackets.
/// Empty for anything else, including what only some programs read as an address, such as `0x7f.1`.
inline std::optional<std::string> canonical_host(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) return std::nullopt;
  in6_addr address{};
  if (text.starts_with('[') && text.ends_with(']')) {
    std::array<char, INET6_ADDRSTRLEN> written{};
    if (::inet_pton(AF_INET6, std::string(text.substr(1, text.size() - 2)).c_str(), &address) != 1) return std::nullopt;
    return "[" + std::string(::inet_ntop(AF_INET6, &address, written.data(), written.size())) + "]";
  }
  const std::string name = lower(text.substr(0, text.size() - (text.ends_with('.') ? 1 : 0)));
  if (name.size() > 253 || name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") != std::string::npos) {
    return std::nullopt;
  }
  std::string_view label;
  for (std::size_t start = 0; start <= name.size(); start += label.size() + 1) {
    label = std::string_view(name).substr(start, name.find('.', start) - start);
    if (label.empty() || label.size() > 63 || label.front() == '-') return std::nullopt;
  }
  const bool numeric = label.starts_with("0x") || label.find_first_not_of("0123456789") == std::string_view::npos;
  if (numeric && ::inet_pton(AF_INET, name.c_str(), &address) != 1) return std::nullopt;
  return name;
}

/// Whether a canonical host is an address, and not a name.
inline bool is_address(const std::string& host) {
  in_addr address{};
  return host.starts_with('[') || ::inet_pton(AF_INET, host.c_str(), &address) == 1;
}

/// A canonical host as the system's functions take it.
inline std::string unbracketed(const std::string& host) {
  return host.starts_with('[') ? host.substr(1, host.size() - 2) : host;
}

struct HostPort {
  std::string host;        ///< Canonical.
  std::uint16_t port = 0;  ///< 0 where none was given.
  bool operator==(const HostPort&) const = default;
  [[nodiscard]] std::string text() const { return port == 0 ? host : host + ":" + std::to_string(port); }
};

/// Reads `HOST` or `HOST:PORT`.
inline std::optional<HostPort> parse_host_port(std::string_view text) {
  std::uint16_t port = 0;
  if (const std::size_t colon = text.rfind(':'); colon != std::string_view::npos && !text.ends_with(']')) {
    const auto [end, error] = std::from_chars(text.data() + colon + 1, text.data() + text.size(), port);
    if (error != std::errc() || end != text.data() + text.size() || port == 0) return std::nullopt;
    text = text.substr(0, colon);
  }
  auto host = canonical_host(text);
  if (!host) return std::nullopt;
  return HostPort{std::move(*host), port};
}

/// `*.a.test` matches every name below `a.test`, at any depth, but not `a.test` itself.
inline bool host_matches(std::string_view pattern, std::string_view host) {
  return pattern == host || (pattern.starts_with("*.") && host.ends_with(pattern.substr(1)));
}

/// `*` stands for any text within a segment, and `**` for any text. It never backtracks.
inline bool path_matches(std::string_view pattern, std::string_view path) {
  if (pattern.size() > max_path_pattern) return false;
  using Positions = std::bitset<max_path_pattern + 1>;  // Bit i: the pattern's first i parts have matched.
  std::array<Positions, 256> letters{};
  Positions stars;
  Positions double_stars;
  std::size_t parts = 0;
  for (const char c : pattern) {
    if (c == '*' && parts > 0 && stars[parts - 1]) {
      double_stars.set(parts - 1);
    } else {
      (c == '*' ? stars : letters.at(static_cast<unsigned char>(c))).set(parts++);
    }
  }
  Positions reached(stars[0] ? 3 : 1);
  for (const char c : path) {
    reached =
        (reached & letters.at(static_cast<unsigned char>(c))) << 1 | (reached & (c == '/' ? double_stars : stars));
    reached |= (reached & stars) << 1;
  }
  return reached[parts];
}

/// The path with its escapes decoded. Empty if servers disagree on what it names: it has a dot segment, an empty
/// segment, a parameter, a backslash, a control character or a second layer of escapes.
inline std::optional<std::string> plain_path(std::string_view path) {
  if (!path.starts_with('/') || path.size() > max_judged_path) return std::nullopt;
  std::string plain;
  for (std::size_t i = 0; i < path.size(); ++i) {
    auto byte = static_cast<unsigned char>(path[i]);
    if (byte == '%') {
      const std::string_view digits = path.substr(i + 1, 2);
      if (digits.size() != 2 || std::from_chars(digits.begin(), digits.end(), byte, 16).ptr != digits.end()) {
        return std::nullopt;
      }
      i += 2;
    }
    if (byte < ' ' || byte == 0x7f) return std::nullopt;
    plain += static_cast<char>(byte);
  }
  // The last four start overlong UTF-8, which lax decoders turn into dots and slashes.
  for (const char* part : {"%", ";", "\\", "?", "#", "//", "\xC0", "\xC1", "\xE0\x80", "\xF0\x80"}) {
    if (plain.find(part) != std::string::npos) return std::nullopt;
  }
  // Windows drops a segment's trailing spaces and dots, so any that has nothing else counts as a dot segment.
  for (std::size_t start = 1, end = 0; start < plain.size(); start = end + 1) {
    end = std::min(plain.find('/', start), plain.size());
    if (plain.find_first_not_of(". ", start) >= end) return std::nullopt;
  }
  return plain;
}

/// One entry of an allow-list.
struct Rule {
  std::string host;                  ///< Canonical, or `*.` and a canonical name.
  std::uint16_t port = 0;            ///< 0 for 80 and 443.
  std::vector<std::string> methods;  ///< Empty for any.
  std::vector<std::string> paths;    ///< Patterns for `path_matches`. Empty for any.
  bool operator==(const Rule&) const = default;

  [[nodiscard]] bool is_narrowed() const { return !methods.empty() || !paths.empty(); }
  [[nodiscard]] bool covers(const HostPort& to) const {
    return host_matches(host, to.host) && (port == 0 ? to.port == 80 || to.port == 443 : to.port == port);
  }
  [[nodiscard]] bool permits_method(std::string_view method) const {
    return methods.empty() || std::ranges::find(methods, method) != methods.end();
  }
  /// `path` has no query. It must match both as it is written and as it decodes, since a server may route by either.
  [[nodiscard]] bool permits_path(std::string_view path) const {
    if (paths.empty()) return true;
    const auto plain = plain_path(path);
    return plain && std::ranges::any_of(paths, [&, &decoded = *plain](const std::string& pattern) {
             return path_matches(pattern, path) &&
                    (decoded == path || path_matches(plain_path(pattern).value_or(""), decoded));
           });
  }
  [[nodiscard]] bool permits(const HostPort& to, std::string_view method, std::string_view path) const {
    return covers(to) && permits_method(method) && permits_path(path);
  }
};

/// An allow-list as replies and events show it, in the caller's own JSON type.
template <class Json>
Json rules_as(const std::vector<Rule>& rules) {
  Json entries = Json::array();
  for (const Rule& rule : rules) {
    Json& entry = entries.emplace_back();
    entry["host"] = HostPort{rule.host, rule.port}.text();
    if (!rule.methods.empty()) entry["methods"] = rule.methods;
    if (!rule.paths.empty()) entry["paths"] = rule.paths;
  }
  return entries;
}

}  // namespace sandmoat
