#pragma once

#include <sandmoat/plugin.hpp>

/// Checking a plugin's settings beyond their types.
namespace sandmoat {

/// The settings of the plugin whose descriptor has the name `plugin`. Its errors name the key.
class CheckedSettings {
 public:
  CheckedSettings(std::string plugin, const Settings& settings) : plugin_(std::move(plugin)), settings_(settings) {}

  [[nodiscard]] Error fault(const std::string& key, const std::string& problem) const;
  /// `range` says the bounds in words, such as "1s to 1h".
  [[nodiscard]] Duration duration(const std::string& key, Duration usual, Duration least, Duration most,
                                  const char* range) const;
  /// A setting of the type `text`, which unlike one of the type `url` keeps a trailing slash.
  [[nodiscard]] Url url(const std::string& key, const Matcher& matcher) const;
  /// The same for a server that is trusted with secrets. It must have TLS, unless it is on this machine or the setting
  /// `plain_http` is true.
  [[nodiscard]] Url secure_url(const std::string& key, const Matcher& matcher) const;

 private:
  std::string plugin_;
  const Settings& settings_;
};

inline constexpr Setting plain_http_setting{"plain_http", SettingType::boolean,
                                            "Permits http:// to another machine. Default: false."};

/// The secret's present value. Throws unless it is printable ASCII, as a header must be.
std::string header_value_of(const RotatingSecret& secret);

}  // namespace sandmoat
