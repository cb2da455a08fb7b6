#include <algorithm>

#include <sandmoat/setting_helpers.hpp>

namespace sandmoat {

Error CheckedSettings::fault(const std::string& key, const std::string& problem) const {
  return {code::invalid, "`plugin." + plugin_ + "." + key + "` " + problem};
}

Duration CheckedSettings::duration(const std::string& key, Duration usual, Duration least, Duration most,
                                   const char* range) const {
  const Duration length(settings_.get<std::int64_t>(key).value_or(usual.count()));
  if (length < least || length > most) throw fault(key, std::string("must be from ") + range);
  return length;
}

Url CheckedSettings::url(const std::string& key, const Matcher& matcher) const {
  const auto parsed = parse_url(settings_.get<std::string>(key).value_or(""), matcher);
  if (!parsed) throw fault(key, "must be a URL such as https://HOST[:PORT]/PATH, with no user name or password");
  return *parsed;
}

Url CheckedSettings::secure_url(const std::string& key, const Matcher& matcher) const {
  Url parsed = url(key, matcher);
  if (!parsed.tls && !is_loopback(parsed) && !settings_.get<bool>(plain_http_setting.name).value_or(false)) {
    throw fault(key, "must start with https://, unless `plain_http` is true");
  }
  return parsed;
}

std::string header_value_of(const RotatingSecret& secret) {
  std::string value = secret.value();
  if (std::ranges::any_of(value, [](char c) { return c <= ' ' || c > '~'; })) {
    throw Error(code::invalid, "the secret in " + secret.source + " must be printable ASCII, with no space");
  }
  return value;
}

}  // namespace sandmoat
