#include "host/config/configured_plugin.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <list>
#include <mutex>

#include <sandmoat/egress.hpp>
#include <sandmoat/runtime.hpp>
#include <sandmoat/store.hpp>
#include <sandmoat/system_error.hpp>

#include "core/plugin_parts.hpp"

namespace sandmoat::host {
namespace {

// A host has only one runtime, store and gateway that is no wrapper. It keeps the state folder itself whatever its name
// is, so that naming it does not lose its data.
bool has_own_folder(const core::LoadedPlugin& plugin) {
  const std::string_view kind = plugin.descriptor->kind;
  const bool is_single = kind == Runtime::kind || kind == Store::kind || kind == Egress::kind;
  return plugin.is_named_instance() && (plugin.is_wrapper() || !is_single);
}

// The host as one instance sees it: with that instance's own folder and parts.
class InstanceHost : public Host {
 public:
  InstanceHost(Host& host, core::LoadedPlugin plugin) : host_(host), plugin_(std::move(plugin)) {}

  [[nodiscard]] Time now() const override { return host_.now(); }
  void log(LogLevel level, std::string_view message) override { host_.log(level, message); }
  void count(const std::string& name, const Labels& labels, double amount) override {
    host_.count(name, labels, amount);
  }
  [[nodiscard]] std::string helper_dir() const override { return host_.helper_dir(); }
  [[nodiscard]] bool accepted(const std::string& mode) const override { return host_.accepted(mode); }
  [[nodiscard]] bool sandboxes_are_remote() const override { return host_.sandboxes_are_remote(); }
  [[nodiscard]] const Matcher& matcher() const override { return host_.matcher(); }

  [[nodiscard]] std::string state_dir() const override {
    std::string shared = host_.state_dir();
    if (!has_own_folder(plugin_)) return shared;
    std::string folder = shared + "/instance-" + plugin_.name();
    // `config check` gets here too. It may be run before there is a state folder, or by another user than the server's.
    if (struct stat status{}; ::stat(shared.c_str(), &status) == 0 && status.st_uid == ::geteuid()) {
      if (::mkdir(folder.c_str(), 0700) < 0 && errno != EEXIST) throw file_error(folder, errno);
    }
    return folder;
  }
  [[nodiscard]] std::string part(const std::string& name) const override { return plugin_.parts->path(name); }
  [[nodiscard]] const void* load_part(const std::string& name, const char* symbol) const override {
    return plugin_.parts->load(name, symbol);
  }

 private:
  Host& host_;
  core::LoadedPlugin plugin_;
};

// A plugin may use its host until its destructor has ended. So these last as long as the process, as the libraries do.
// A server makes one for each instance when it starts, and later only for a reload that needs a restart.
Host& host_for_instance(Host& host, const core::LoadedPlugin& plugin) {
  static std::mutex mutex;
  static std::list<InstanceHost> hosts;
  const std::scoped_lock lock(mutex);
  return hosts.emplace_back(host, plugin);
}

// A plugin knows its keys as `plugin.LIBRARY.KEY`, but the operator of a named instance wrote `plugin.INSTANCE.KEY`.
std::string start_failure(const core::LoadedPlugin& plugin, std::string cause) {
  const std::string usual = "`plugin." + plugin.library_name + ".";
  const std::string actual = "`plugin." + plugin.name() + ".";
  for (std::size_t at = cause.find(usual); at != std::string::npos; at = cause.find(usual, at + actual.size())) {
    cause.replace(at, usual.size(), actual);
  }
  return "the plugin " + plugin.name() + " did not start: " + cause;
}

std::unique_ptr<Plugin> create_layer(const ConfiguredPlugin& layer, Host& shared, std::unique_ptr<Plugin> inner) {
  const core::LoadedPlugin& plugin = layer.plugin;
  Host& host = host_for_instance(shared, plugin);
  try {
    if (plugin.is_wrapper()) return plugin.descriptor->wrap(host, layer.settings, std::move(inner));
    return plugin.descriptor->create(host, layer.settings);
  } catch (const Error& error) {
    throw Error(error.code(), start_failure(plugin, error.what()));
  } catch (const std::exception& error) {
    throw Error(code::internal, start_failure(plugin, error.what()));
  } catch (...) {
    throw Error(code::internal, start_failure(plugin, "it threw something that is not an exception"));
  }
}

}  // namespace

std::vector<const ConfiguredPlugin*> ConfiguredPlugin::layers() const {
  std::vector<const ConfiguredPlugin*> all;
  for (const ConfiguredPlugin* layer = this; layer != nullptr; layer = layer->inner.get()) all.push_back(layer);
  return all;
}

bool ConfiguredPlugin::operator==(const ConfiguredPlugin& other) const {
  return std::ranges::equal(layers(), other.layers(), [](const ConfiguredPlugin* one, const ConfiguredPlugin* two) {
    return one->plugin.name() == two->plugin.name() && one->plugin.path == two->plugin.path &&
           one->plugin.sha256 == two->plugin.sha256 && one->settings == two->settings;
  });
}

std::unique_ptr<Plugin> ConfiguredPlugin::create_layers(Host& host, bool (*is_kind)(Plugin*)) const {
  std::vector<const ConfiguredPlugin*> innermost_first = layers();
  std::ranges::reverse(innermost_first);
  std::unique_ptr<Plugin> made;
  for (const ConfiguredPlugin* layer : innermost_first) {
    made = create_layer(*layer, host, std::move(made));
    if (!is_kind(made.get())) {
      throw Error(code::invalid, "the plugin " + layer->plugin.name() + " did not make a " +
                                     layer->plugin.descriptor->kind + ", as it said it would");
    }
  }
  return made;
}

}  // namespace sandmoat::host
