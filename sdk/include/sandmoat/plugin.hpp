#pragma once

#include <cstdint>
#include <functional>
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
#include <sandmoat/rule_helpers.hpp>
#include <sandmoat/rules.hpp>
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

/// A plugin's source keeps working with later releases, but its binary does not. The host loads a library only if
/// these three are the same as its own.
inline constexpr std::uint32_t sdk_major = 2;
inline constexpr std::uint32_t sdk_minor = 0;
/// A digest of these headers without their comments, so that a changed layout is noticed even if no number was raised.
/// The SDK's static library defines it.
extern __attribute__((visibility("hidden"))) const char sdk_digest[];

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
  /// A private folder that lasts. Each named instance has its own. Other hosts may be using it at the same time.
  [[nodiscard]] virtual std::string state_dir() const = 0;
  /// Where the guest and the plugins' helper programs are installed.
  [[nodiscard]] virtual std::string helper_dir() const = 0;
  /// Whether the operator accepts this weaker mode, which the descriptor must declare.
  [[nodiscard]] virtual bool accepted(const std::string& mode) const = 0;
  /// Whether the runtime has the capability "remote". A sandbox's `Files` must then stay under 900 KiB in all.
  [[nodiscard]] virtual bool sandboxes_are_remote() const = 0;
  /// The server's own matching of hosts and paths. It lasts as long as the host.
  [[nodiscard]] virtual const Matcher& matcher() const = 0;

  /// The path of a part: a file or folder of the plugin's code that its build lists with `sandmoat_add_parts`. If the
  /// plugin is pinned, this throws unless the part is as it was built. So ask again just before each use.
  [[nodiscard]] virtual std::string part(const std::string& name) const {
    throw Error(code::internal, "the plugin has no part named " + name);
  }
  /// Checks a part that is a shared library in the same way, loads it for good, and returns the address of `symbol`.
  [[nodiscard]] virtual const void* load_part(const std::string& name, const char* /*symbol*/) const {
    throw Error(code::internal, "the plugin has no part named " + name);
  }
};

enum class SettingType : std::uint8_t {
  boolean,
  integer,
  text,
  path,      ///< Text, made absolute from the configuration file's folder.
  size,      ///< An integer of bytes.
  duration,  ///< An integer of milliseconds.
  secret,    ///< Text, read from `{ env = ... }`, `{ file = ... }` or `{ from = ... }`. A new value needs a restart.
  texts,
  url,              ///< A `Url`.
  table,            ///< A table with the keys in `Setting::members`. Read it with `Settings::table`.
  tables,           ///< A list of such tables. Read it with `Settings::tables`.
  rotating_secret,  ///< A `secret` whose value may change while the plugin runs. Read it with `Settings::secret`.
};

/// One key of `[plugin.NAME]`, or of a table within it. The host checks them all before the plugin starts.
/// The names `use` and `wraps` are the host's own in `[plugin.NAME]`.
struct Setting {
  const char* name;
  SettingType type;
  const char* help;
  bool required = false;
  std::span<const Setting> members;  ///< The keys of a `table`, or of each of `tables`.
};

/// A secret that the host keeps up to date. It may be kept for as long as the plugin lives.
struct RotatingSecret {
  std::string source;  ///< Where it comes from, in words.
  /// Gives its present value, so call it for each use. It does not block. Throws `unavailable` if the value has
  /// expired.
  std::function<std::string()> value;
};

/// The values that the operator gave. A key that was left out has none.
struct Settings {
  using Value = std::variant<bool, std::int64_t, std::string, std::vector<std::string>, Url>;
  /// The value of a `table` or `tables` is how many there are. Their keys follow as `NAME.INDEX.KEY`.
  std::map<std::string, Value> values;
  /// The settings of the type `rotating_secret`. `values` has what each was at the start.
  std::map<std::string, RotatingSecret> secrets;

  template <class T>
  [[nodiscard]] std::optional<T> get(const std::string& name) const {
    const auto found = values.find(name);
    if (found == values.end()) return std::nullopt;
    return std::get<T>(found->second);
  }
  [[nodiscard]] std::vector<Settings> tables(const std::string& name) const;
  [[nodiscard]] std::optional<Settings> table(const std::string& name) const;
  [[nodiscard]] std::optional<RotatingSecret> secret(const std::string& name) const;
  /// Rotating secrets count as equal if they have the same source.
  bool operator==(const Settings& other) const;
};

class Plugin : public Interface {
 public:
  /// Gives an optional interface, which is asked for as "name/version". Null means that the plugin does not offer it.
  virtual Interface* query(std::string_view /*name*/) { return nullptr; }
};

/// The interface `Later` of a plugin, or null if it does not offer that. Asking changes nothing.
template <class Later>
Later* offered_by(const Plugin& plugin) {
  return static_cast<Later*>(const_cast<Plugin&>(plugin).query(Later::name));
}

/// The members up to `digest` keep their place in every later SDK, so that a mismatch can be named. Leave them alone.
struct Descriptor {
  std::uint32_t major = sdk_major;
  std::uint32_t minor = sdk_minor;
  const char* library = standard_library;
  const char* digest = sdk_digest;
  const char* kind = nullptr;  ///< `Runtime::kind`, `Store::kind` and so on.
  const char* name = nullptr;
  const char* version = nullptr;
  const char* summary = nullptr;
  std::span<const Setting> settings;
  std::span<const char* const> capabilities;  ///< A request that needs one which is not here is refused.
  std::span<const char* const> weaker_modes;  ///< The names that an operator may `accept`.
  /// Called once for each configured instance, with settings that have the declared types.
  std::unique_ptr<Plugin> (*create)(Host& host, const Settings& settings) = nullptr;
  /// A wrapper has this in place of `create`. The host builds `inner`, a plugin of the same kind, from that plugin's
  /// own table. The wrapper has the capabilities and weaker modes of `inner` as well as those that it declares.
  std::unique_ptr<Plugin> (*wrap)(Host& host, const Settings& settings, std::unique_ptr<Plugin> inner) = nullptr;
  /// The name of what a wrapper wraps, unless its table has the key `wraps`. Null makes that key required.
  const char* wraps = nullptr;
};

/// A `Descriptor::create` for a class that is constructed from the host and its settings.
template <class Implementation>
std::unique_ptr<Plugin> construct(Host& host, const Settings& settings) {
  return std::make_unique<Implementation>(host, settings);
}

}  // namespace sandmoat

/// The one symbol that a plugin defines.
extern "C" __attribute__((visibility("default"))) const sandmoat::Descriptor sandmoat_plugin;
