#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include <sandmoat/rules.hpp>
#include <sandmoat/streams.hpp>
#include <sandmoat/types.hpp>

namespace sandmoat {

/// An http or https URL that the operator gave.
struct Url {
  bool tls = false;
  HostPort server;    ///< Its port is never 0.
  std::string path;   ///< With no trailing slash.
  std::string query;  ///< With no question mark.
  bool operator==(const Url&) const = default;
  /// As the Host header has it.
  [[nodiscard]] std::string authority() const { return server.port == (tls ? 443 : 80) ? server.host : server.text(); }
};

/// Names are lower case.
using Headers = std::map<std::string, std::string>;

struct HttpRequest {
  std::string method;
  std::string target;  ///< The path and query, still percent-encoded.
  Headers headers;
  Reader* body = nullptr;  ///< Null when there is none. Valid until the response is returned.
  std::stop_token stop;    ///< Fires when nobody waits for the answer any more.
};

struct HttpResponse {
  int status = 200;
  Headers headers;
  std::unique_ptr<Reader> body;         ///< Null for none. It may be read later, on another thread.
  std::optional<std::uint64_t> length;  ///< Where it is known beforehand.
};

inline HttpResponse text_response(std::string text, const char* content_type, int status = 200) {
  const std::size_t length = text.size();
  return {status, {{"content-type", content_type}}, std::make_unique<StringReader>(std::move(text)), length};
}

/// The value of a header or a parameter, or empty.
inline std::string value_of(const std::map<std::string, std::string>& values, const std::string& name) {
  const auto found = values.find(name);
  return found == values.end() ? "" : found->second;
}

/// Digits only. Empty for anything else, or for more than fits.
inline std::optional<std::int64_t> whole_number(std::string_view text) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || text.starts_with('-')) return std::nullopt;
  return value;
}

/// Escapes all but unreserved characters, and slashes if `keep_slashes`.
inline std::string percent_encode(std::string_view text, bool keep_slashes = false) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  std::string encoded;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain = (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '-' ||
                       c == '.' || c == '_' || c == '~' || (c == '/' && keep_slashes);
    encoded += plain ? std::string{c} : std::string{'%', digits[byte / 16U], digits[byte % 16U]};
  }
  return encoded;
}

/// Throws for a broken escape or a NUL.
inline std::string percent_decode(std::string_view text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    auto byte = static_cast<unsigned char>(text[i]);
    if (byte == '%') {
      const std::string_view digits = text.substr(i + 1, 2);
      if (digits.size() != 2 || std::from_chars(digits.begin(), digits.end(), byte, 16).ptr != digits.end()) {
        throw Error(code::invalid, "the URL has a '%' that two hexadecimal digits do not follow");
      }
      i += 2;
    }
    if (byte == 0) throw Error(code::invalid, "the URL holds a NUL byte");
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

/// A target's path, still encoded.
inline std::string path_in(const std::string& target) { return target.substr(0, target.find('?')); }

/// A target's parameters, decoded. Throws for one that is not among `known`, or is given twice.
inline std::map<std::string, std::string> parameters_in(const std::string& target,
                                                        const std::vector<std::string_view>& known) {
  std::map<std::string, std::string> found;
  for (std::size_t mark = target.find('?'), end = 0; mark != std::string::npos; mark = end) {
    end = target.find('&', mark + 1);
    std::string pair = target.substr(mark + 1, end - mark - 1);
    std::ranges::replace(pair, '+', ' ');
    const std::string name = pair.substr(0, pair.find('='));
    const std::string value = percent_decode(pair.erase(0, name.size() + 1));
    if (name.empty() || (std::ranges::count(known, name) > 0 && found.emplace(name, value).second)) continue;
    throw Error(code::invalid, "'" + percent_encode(name.substr(0, 64)) + "' is no parameter here, or is given twice");
  }
  return found;
}

}  // namespace sandmoat
