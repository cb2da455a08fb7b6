#include "core/catalogue.hpp"

#include <algorithm>
#include <filesystem>

#include <sandmoat/text.hpp>

#include "core/library.hpp"
#include "core/plugin_parts.hpp"

namespace sandmoat::core {
namespace {

// A descriptor, with the storage that it points into.
struct InstanceDescriptor {
  Descriptor descriptor;
  std::string name;
  std::vector<const char*> capabilities;
  std::vector<const char*> weaker_modes;
};

std::vector<const char*> union_of(std::span<const char* const> own, std::span<const char* const> inherited) {
  std::vector<const char*> all(own.begin(), own.end());
  for (const char* name : inherited) {
    if (std::find(all.begin(), all.end(), std::string_view(name)) == all.end()) all.push_back(name);
  }
  return all;
}

std::string version_text(std::uint32_t major, std::uint32_t minor) {
  return std::to_string(major) + "." + std::to_string(minor);
}

// Each member is read only after the ones before it have shown that it lies where this SDK has it.
void require_same_sdk(const Descriptor& plugin, const std::string& path) {
  const auto compare = [&](const std::string& what, const char* theirs, const std::string& ours) {
    if (theirs != nullptr && theirs == ours) return;
    throw Error(code::invalid, path + " was built with " + what + (theirs != nullptr ? theirs : "of no name") +
                                   ", but this sandmoat has " + ours +
                                   ". Rebuild it from its source, against this sandmoat's SDK");
  };
  compare("", ("SDK " + version_text(plugin.major, plugin.minor)).c_str(), "SDK " + version_text(sdk_major, sdk_minor));
  compare("the standard library ", plugin.library, standard_library);
  compare("SDK headers whose digest is ", plugin.digest, sdk_digest);
}

void require_complete(const Descriptor& plugin, const std::string& path) {
  if (plugin.kind == nullptr || plugin.name == nullptr || plugin.version == nullptr || plugin.summary == nullptr) {
    throw Error(code::invalid, path + " has a descriptor without a kind, name, version or summary");
  }
  if ((plugin.create == nullptr) == (plugin.wrap == nullptr)) {
    throw Error(code::invalid, path + " must have either `create` or `wrap` in its descriptor");
  }
  for (const Setting& setting : plugin.settings) {
    if (const std::string name = setting.name; name == "use" || name == "wraps") {
      throw Error(code::invalid, path + " declares the setting `" + name + "`, but that key is sandmoat's own");
    }
  }
}

}  // namespace

std::string Catalogue::path_of(const PluginChoice& choice) const {
  return choice.source.starts_with('/') ? choice.source : helper_dir_ + "/plugins/" + choice.source + ".so";
}

LoadedPlugin Catalogue::load(const PluginChoice& choice, std::string_view kind) const {
  const bool by_name = !choice.source.starts_with('/');
  const std::string path = path_of(choice);
  if (std::error_code ignored; by_name && !std::filesystem::exists(path, ignored)) {
    throw Error(code::invalid,
                "there is no plugin '" + choice.source + "'; the bundled ones are " + join(bundled(), ", "));
  }
  const Library library(path, choice.sha256);
  const auto* descriptor = static_cast<const Descriptor*>(library.find("sandmoat_plugin"));
  if (descriptor == nullptr) {
    throw Error(code::invalid, path + " is not a sandmoat plugin: it has no `sandmoat_plugin`");
  }
  require_same_sdk(*descriptor, path);
  require_complete(*descriptor, path);
  if (!kind.empty() && kind != descriptor->kind) {
    throw Error(code::invalid, std::string(descriptor->name) + " is a " + descriptor->kind + " plugin, but a " +
                                   std::string(kind) + " plugin is needed here");
  }
  const auto* listing = static_cast<const char*>(library.find("sandmoat_parts"));
  auto parts =
      std::make_shared<PluginParts>(listing != nullptr ? listing : "", path, helper_dir_, !choice.sha256.empty());
  return {std::make_shared<Descriptor>(*descriptor), descriptor->name, path, choice.sha256, std::move(parts)};
}

std::vector<std::string> Catalogue::bundled() const {
  std::vector<std::string> names;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(helper_dir_ + "/plugins", missing)) {
    if (entry.path().extension() == ".so") names.push_back(entry.path().stem());
  }
  std::ranges::sort(names);
  return names;
}

bool LoadedPlugin::can(std::string_view capability) const {
  return std::ranges::any_of(descriptor->capabilities, [&](const char* offered) { return capability == offered; });
}

LoadedPlugin LoadedPlugin::instance(const std::string& instance_name, const LoadedPlugin* inner) const {
  const Descriptor inherited = inner != nullptr ? *inner->descriptor : Descriptor();
  const auto own = std::make_shared<InstanceDescriptor>();
  own->name = instance_name;
  own->capabilities = union_of(descriptor->capabilities, inherited.capabilities);
  own->weaker_modes = union_of(descriptor->weaker_modes, inherited.weaker_modes);
  own->descriptor = *descriptor;
  own->descriptor.name = own->name.c_str();
  own->descriptor.capabilities = own->capabilities;
  own->descriptor.weaker_modes = own->weaker_modes;

  LoadedPlugin result = *this;
  result.descriptor = {own, &own->descriptor};
  return result;
}

}  // namespace sandmoat::core
