#include "core/rules.hpp"

#include <algorithm>
#include <array>
#include <bitset>
#include <charconv>

#include <sandmoat/text.hpp>

namespace sandmoat::core {

std::optional<std::string> canonical_host(std::string_view text) {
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

std::optional<HostPort> parse_host_port(std::string_view text) {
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

bool host_matches(std::string_view pattern, std::string_view host) {
  return pattern == host || (pattern.starts_with("*.") && host.ends_with(pattern.substr(1)));
}

// This tracks every position in the pattern at once, so it never backtracks, and its time is linear in the path.
bool path_matches(std::string_view pattern, std::string_view path) {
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
      Positions& of_this_character = c == '*' ? stars : letters.at(static_cast<unsigned char>(c));
      of_this_character.set(parts++);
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

std::optional<std::string> plain_path(std::string_view path) {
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

bool covers(const Rule& rule, const HostPort& to) {
  return host_matches(rule.host, to.host) && (rule.port == 0 ? to.port == 80 || to.port == 443 : to.port == rule.port);
}

bool is_narrowed(const Rule& rule) { return !rule.methods.empty() || !rule.paths.empty(); }

bool permits_method(const Rule& rule, std::string_view method) {
  return rule.methods.empty() || std::ranges::find(rule.methods, method) != rule.methods.end();
}

// The path must match both as it is written and as it decodes, since a server may route by either.
bool permits_path(const Rule& rule, std::string_view path) {
  if (rule.paths.empty()) return true;
  const auto plain = plain_path(path);
  return plain && std::ranges::any_of(rule.paths, [&, &decoded = *plain](const std::string& pattern) {
           return path_matches(pattern, path) &&
                  (decoded == path || path_matches(plain_path(pattern).value_or(""), decoded));
         });
}

bool permits(const Rule& rule, const HostPort& to, std::string_view method, std::string_view path) {
  return covers(rule, to) && permits_method(rule, method) && permits_path(rule, path);
}

namespace {

class CoreMatcher : public Matcher {
 public:
  [[nodiscard]] std::optional<std::string> canonical_host(std::string_view text) const override {
    return core::canonical_host(text);
  }
  [[nodiscard]] std::optional<HostPort> parse_host_port(std::string_view text) const override {
    return core::parse_host_port(text);
  }
  [[nodiscard]] bool host_matches(std::string_view pattern, std::string_view host) const override {
    return core::host_matches(pattern, host);
  }
  [[nodiscard]] std::optional<std::string> plain_path(std::string_view path) const override {
    return core::plain_path(path);
  }
  [[nodiscard]] bool path_matches(std::string_view pattern, std::string_view path) const override {
    return core::path_matches(pattern, path);
  }
  [[nodiscard]] bool covers(const Rule& rule, const HostPort& to) const override { return core::covers(rule, to); }
  [[nodiscard]] bool is_narrowed(const Rule& rule) const override { return core::is_narrowed(rule); }
  [[nodiscard]] bool permits(const Rule& rule, const HostPort& to, std::string_view method,
                             std::string_view path) const override {
    return core::permits(rule, to, method, path);
  }
};

}  // namespace

const Matcher& matcher() {
  static const CoreMatcher instance;
  return instance;
}

}  // namespace sandmoat::core
