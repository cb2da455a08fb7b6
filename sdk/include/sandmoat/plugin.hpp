#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <sandmoat/error.hpp>
#include <sandmoat/http_helpers.hpp>
#include <sandmoat/scope_guard.hpp>
#include <sandmoat/types.hpp>

/// A plugin is trusted code in the host's process: it can read every secret, and its crash is the host's. It exports
/// one descriptor, and is never unloaded. Unless a method says otherwise:
/// - Threads: it is called from any thread, by several at once, and may block. The same goes for the host's methods.
/// - Ownership: an argument that is a reference or a view lasts only for the call. The host owns what it is returned,
///   and destroys a plugin after the last call to it. The destructor ends the plugin's own threads.
/// - Errors: it fails by throwing `Error`. Any other `std::exception` counts as one with the code `internal`.
/// - Retries: `unavailable` means that the same call may work later. The host repeats only reads, and what "may be
///   repeated".
namespace sandmoat {

inline constexpr std::uint32_t sdk_major = 1;  ///< Must equal the host's.
inline constexpr std::uint32_t sdk_minor = 0;  ///< Must not exceed the host's.

/// Standard types cross the boundary, so both sides must lay them out alike.
#if defined(_LIBCPP_VERSION)
inline constexpr const char* standard_library = "libc++";
#elif defined(_GLIBCXX_DEBUG)
inline constexpr const char* standard_library = "libstdc++-debug";
#elif _GLIBCXX_USE_CXX11_ABI
inline constexpr const char* standard_library = "libstdc++-cxx11";
#else
inline constexpr const char* standard_library = "libstdc++-cxx98";
#endif

enum class LogLevel : std::uint8_t { debug, info, warning, error };

class Clock : public Interface {
 public:
  [[nodiscard]] virtual Time now() const = 0;
};

/// What the host gives a plugin. It outlives the plugin.
class Host : public Clock {
 public:
  virtual void log(LogLevel level, std::string_view message) = 0;
  /// Adds to the Prometheus counter `sandmoat_NAME_total`. Label values must come from a small, fixed set.
  virtual void count(const std::string& name, const Labels& labels, double amount) = 0;
  /// A private folder that lasts. Other hosts may be using it at the same time.
  [[nodiscard]] virtual std::string state_dir() const = 0;
  /// Where the guest and the plugins' helper programs are installed.
  [[nodiscard]] virtual std::string helper_dir() const = 0;
  /// Whether the operator accepts this weaker mode, which the descriptor must declare.
  [[nodiscard]] virtual bool accepted(const std::string& mode) const = 0;
  /// Whether the runtime has the capability "remote". A sandbox's `Files` must then stay under 900 KiB in all.
  [[nodiscard]] virtual bool sandboxes_are_remote() const = 0;
};

enum class SettingType : std::uint8_t {
  boolean,
  integer,
  text,
  path,      ///< Text, made absolute from the configuration file's folder.
  size,      ///< An integer of bytes.
  duration,  ///< An integer of milliseconds.
  secret,    ///< Text, read from `{ env = ... }` or `{ file = ... }`.
  texts,
  url,  ///< A `Url`.
};

/// One key of `[plugin.NAME]`. The host checks the table before the plugin starts.
struct Setting {
  const char* name;
  SettingType type;
  const char* help;
  bool required = false;
};

struct Settings {
  using Value = std::variant<bool, std::int64_t, std::string, std::vector<std::string>, Url>;
  std::map<std::string, Value> values;

  template <class T>
  [[nodiscard]] std::optional<T> get(const std::string& name) const {
    const auto found = values.find(name);
    if (found == values.end()) return std::nullopt;
    return std::get<T>(found->second);
  }
};

class Plugin : public Interface {
 public:
  /// Released interfaces never change. A later one is asked for as "name/version"; null means "not offered".
  virtual Interface* query(std::string_view /*name*/) { return nullptr; }
};

/// The interface `Later` of a plugin, or null if it does not offer that. Asking changes nothing.
template <class Later>
Later* offered_by(const Plugin& plugin) {
  return static_cast<Later*>(const_cast<Plugin&>(plugin).query(Later::name));
}

/// The first three members keep their place in every SDK version, so that a mismatch can be named.
struct Descriptor {
  std::uint32_t major = sdk_major;
  std::uint32_t minor = sdk_minor;
  const char* library = standard_library;
  const char* kind = nullptr;  ///< `Runtime::kind`, `Store::kind` and so on.
  const char* name = nullptr;
  const char* version = nullptr;
  const char* summary = nullptr;
  std::span<const Setting> settings;
  std::span<const char* const> capabilities;  ///< A request that needs one which is not here is refused.
  std::span<const char* const> weaker_modes;  ///< The names that an operator may `accept`.
  /// Called once for each host in a process, with settings that have the declared types.
  std::unique_ptr<Plugin> (*create)(Host& host, const Settings& settings) = nullptr;
};

/// A `Descriptor::create` for a class that is constructed from the host and its settings.
template <class Implementation>
std::unique_ptr<Plugin> construct(Host& host, const Settings& settings) {
  return std::make_unique<Implementation>(host, settings);
}

}  // namespace sandmoat

/// The one symbol that a plugin defines.
extern "C" __attribute__((visibility("default"))) const sandmoat::Descriptor sandmoat_plugin;
