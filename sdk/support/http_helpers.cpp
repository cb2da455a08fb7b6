#include <algorithm>
#include <charconv>

#include <sandmoat/http_helpers.hpp>
#include <sandmoat/rule_helpers.hpp>

namespace sandmoat {

HttpResponse text_response(std::string text, const char* content_type, int status) {
  const std::size_t length = text.size();
  return {status, {{"content-type", content_type}}, std::make_unique<StringReader>(std::move(text)), length};
}

std::optional<Url> parse_url(std::string_view text, const Matcher& matcher) {
  const std::size_t scheme = std::min(text.find("://"), text.size());
  Url url{.tls = lower(text.substr(0, scheme)) == "https"};
  const std::string_view rest = text.substr(std::min(scheme + 3, text.size()));
  const std::size_t query = std::min(rest.find('?'), rest.size());
  const std::size_t path = std::min(rest.find('/'), query);
  url.server = matcher.parse_host_port(rest.substr(0, path)).value_or(HostPort());
  if ((!url.tls && lower(text.substr(0, scheme)) != "http") || url.server.host.empty() ||
      !std::ranges::all_of(rest, [](char c) { return c > ' ' && c <= '~' && c != '#'; })) {
    return std::nullopt;
  }
  if (url.server.port == 0) url.server.port = url.tls ? 443 : 80;
  url.path = rest.substr(path, query - path);
  url.query = rest.substr(std::min(query + 1, rest.size()));
  return url;
}

std::string request_target(const Url& url) {
  return (url.path.empty() ? "/" : url.path) + (url.query.empty() ? "" : "?" + url.query);
}

bool is_loopback(const Url& url) {
  const std::string& host = url.server.host;
  return host == "localhost" || host == "[::1]" || (is_address(host) && host.starts_with("127."));
}

std::string value_of(const std::map<std::string, std::string>& values, const std::string& name) {
  const auto found = values.find(name);
  return found == values.end() ? "" : found->second;
}

std::optional<std::int64_t> whole_number(std::string_view text) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || text.starts_with('-')) return std::nullopt;
  return value;
}

std::string percent_encode(std::string_view text, bool keep_slashes) {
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

std::string percent_decode(std::string_view text) {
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

std::string path_in(const std::string& target) { return target.substr(0, target.find('?')); }

std::map<std::string, std::string> parameters_in(const std::string& target,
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
