#pragma once

#include <filesystem>
#include <string>

#include <sandmoat/error.hpp>

#include "core/catalogue.hpp"
#include "core/library.hpp"

namespace sandmoat::host {

/// `../lib/sandmoat` from the program, in a build tree as in an installation.
inline const std::string& helper_dir() {
  static const std::string folder =
      std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib" / "sandmoat";
  return folder;
}

inline core::Catalogue catalogue() { return core::Catalogue(helper_dir()); }

/// A part of the host that is loaded on first use. Its libraries take longer to load than a sandbox does to start.
template <class Module>
const Module& load_module() {
  static const auto* const module =
      static_cast<const Module*>(core::Library(helper_dir() + "/" + Module::file).find(Module::symbol));
  if (module == nullptr || std::string_view(module->version) != SANDMOAT_VERSION) {
    throw Error(code::internal, helper_dir() + "/" + Module::file + " belongs to another release");
  }
  return *module;
}

}  // namespace sandmoat::host
