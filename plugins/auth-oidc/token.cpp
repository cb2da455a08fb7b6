#include "token.hpp"

#include <sandmoat/base64.hpp>

namespace sandmoat::oidc {
namespace {

constexpr std::size_t max_token = 32 * KiB;
// The provider's clock may be ahead of ours, and a new token must work at once.
constexpr std::chrono::seconds clock_tolerance{60};

json::Json read_part(const std::string& part) {
  try {
    return json::parse(from_base64url(part).value_or(""), code::invalid, "the part");
  } catch (const Error&) {
    return {};
  }
}

Time time_in(const json::Json& claims, const char* name) {
  const json::Json& seconds = json::member(claims, name);
  if (!seconds.is_number()) throw Error(code::unauthorized, std::string("it has no `") + name + "` that is a time");
  return Time(Duration(static_cast<std::int64_t>(std::clamp(seconds.get<double>(), 0.0, 1e11) * 1000)));
}

}  // namespace

std::optional<std::string> from_base64url(std::string text) {
  if (text.find_first_of("+/=\r\n") != std::string::npos) return std::nullopt;
  std::ranges::replace(text, '-', '+');
  std::ranges::replace(text, '_', '/');
  return from_base64(text.append((4 - text.size() % 4) % 4, '='));
}

std::optional<Token> read_token(const std::string& text) {
  if (text.size() > max_token || std::ranges::count(text, '.') != 2) return std::nullopt;
  const std::size_t first = text.find('.');
  const std::size_t second = text.rfind('.');
  Token token{text, read_part(text.substr(0, first)), read_part(text.substr(first + 1, second - first - 1))};
  if (!token.header.is_object() || !token.claims.is_object() || !from_base64url(text.substr(second + 1)))
    return std::nullopt;
  return token;
}

Time check_claims(const json::Json& claims, const std::string& audience, Time now) {
  const json::Json& named = json::member(claims, "aud");
  if (named.is_array() ? std::find(named.begin(), named.end(), audience) == named.end() : named != audience) {
    throw Error(code::unauthorized, "it is for another audience than " + audience);
  }
  const Time expires_at = time_in(claims, "exp");
  if (expires_at <= now) throw Error(code::unauthorized, "it has expired");
  if (claims.contains("nbf") && time_in(claims, "nbf") > now + clock_tolerance) {
    throw Error(code::unauthorized, "it is not valid yet");
  }
  return expires_at;
}

}  // namespace sandmoat::oidc
