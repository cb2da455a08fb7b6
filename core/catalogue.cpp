#include "core/catalogue.hpp"

#include <elf.h>
#include <link.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include <boost/dll/shared_library.hpp>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/digest.hpp>

namespace sandmoat::core {
namespace {

std::string joined(const std::vector<std::string>& names) {
  std::string text;
  for (const auto& name : names) text += (text.empty() ? "" : ", ") + name;
  return text;
}

std::string version_text(std::uint32_t major, std::uint32_t minor) {
  return std::to_string(major) + "." + std::to_string(minor);
}

// The dynamic loader maps a file that was cut short, and the host then dies of SIGBUS.
void require_whole(const Fd& file, const std::string& path) {
  ElfW(Ehdr) header{};
  struct stat status{};
  checked(::fstat(file.get(), &status), path);
  if (::pread(file.get(), &header, sizeof header, 0) != sizeof header ||
      std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) {
    throw Error(code::invalid, path + " is not a shared library");
  }
  if (header.e_shoff > static_cast<std::uint64_t>(status.st_size)) throw Error(code::invalid, path + " is cut short");
}

void require_fit(const Descriptor& plugin, const std::string& path) {
  if (plugin.major != sdk_major || plugin.minor > sdk_minor) {
    throw Error(code::invalid, path + " was built with SDK " + version_text(plugin.major, plugin.minor) +
                                   ", but this sandmoat has SDK " + version_text(sdk_major, sdk_minor));
  }
  const std::string library = plugin.library != nullptr ? plugin.library : "no name";
  if (library != standard_library) {
    throw Error(code::invalid, path + " was built with the standard library " + library + ", but this sandmoat has " +
                                   standard_library);
  }
  if (plugin.kind == nullptr || plugin.name == nullptr || plugin.version == nullptr || plugin.summary == nullptr ||
      plugin.create == nullptr) {
    throw Error(code::invalid, path + " has a descriptor without a kind, name, version, summary or factory");
  }
}

}  // namespace

const void* load_symbol(const std::string& path, const char* symbol) {
  namespace dll = boost::dll;
  dll::shared_library library;
  try {
    library.load(path, dll::load_mode::rtld_now | static_cast<dll::load_mode::type>(RTLD_NODELETE));
  } catch (const std::system_error& error) {
    // Boost wraps the loader's message, and appends the text of an unrelated errno.
    std::string cause = error.what();
    constexpr std::string_view marker = "(dlerror: ";
    if (const auto start = cause.find(marker); start != std::string::npos) {
      cause = cause.substr(start + marker.size(), cause.rfind(')') - start - marker.size());
    }
    throw Error(code::invalid, "cannot load " + path + ": " + cause);
  }
  return library.has(symbol) ? &library.get<const char>(symbol) : nullptr;
}

LoadedPlugin Catalogue::load(const PluginChoice& choice, std::string_view kind) const {
  const bool by_name = !choice.source.starts_with('/');
  const std::string path = by_name ? folder_ + "/" + choice.source + ".so" : choice.source;
  Fd file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!file && errno == ENOENT && by_name) {
    throw Error(code::invalid, "there is no plugin '" + choice.source + "'; the bundled ones are " + joined(bundled()));
  }
  if (!file) throw Error(code::invalid, "cannot open the plugin " + path + ": " + errno_text(errno));
  require_whole(file, path);

  std::string source = path;
  if (!choice.sha256.empty()) {
    // The file that was hashed is the one that is loaded. It stays open, since the loader knows a library by its name.
    source = "/proc/self/fd/" + std::to_string(file.release());
    const std::string actual = sha256_hex(read_file(source, 1 * GiB).value_or(""));
    if (actual != choice.sha256) {
      throw Error(code::invalid, path + " has the SHA-256 " + actual + ", but is pinned to " + choice.sha256);
    }
  }
  const auto* descriptor = static_cast<const Descriptor*>(load_symbol(source, "sandmoat_plugin"));
  if (descriptor == nullptr) {
    throw Error(code::invalid, path + " is not a sandmoat plugin: it has no `sandmoat_plugin`");
  }
  require_fit(*descriptor, path);
  if (!kind.empty() && kind != descriptor->kind) {
    throw Error(code::invalid, std::string(descriptor->name) + " is a " + descriptor->kind + " plugin, but a " +
                                   std::string(kind) + " plugin is needed here");
  }
  return {descriptor, path};
}

std::vector<std::string> Catalogue::bundled() const {
  std::vector<std::string> names;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(folder_, missing)) {
    if (entry.path().extension() == ".so") names.push_back(entry.path().stem());
  }
  std::ranges::sort(names);
  return names;
}

bool LoadedPlugin::can(std::string_view capability) const {
  return std::ranges::any_of(descriptor->capabilities, [&](const char* offered) { return capability == offered; });
}

std::unique_ptr<Plugin> LoadedPlugin::create_any(Host& host, const Settings& settings) const {
  const std::string prefix = "the plugin " + name() + " did not start: ";
  try {
    return descriptor->create(host, settings);
  } catch (const Error& error) {
    throw Error(error.code(), prefix + error.what());
  } catch (const std::exception& error) {
    throw Error(code::internal, prefix + error.what());
  } catch (...) {
    throw Error(code::internal, prefix + "it threw something that is not an exception");
  }
}

}  // namespace sandmoat::core
