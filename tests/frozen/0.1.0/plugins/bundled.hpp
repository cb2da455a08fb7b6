#pragma once

#include <dlfcn.h>

#include <sandmoat/plugin.hpp>

/// A new instance of a plugin that comes with sandmoat, for a plugin that adds to it.
template <class Kind>
std::unique_ptr<Kind> bundled(sandmoat::Host& host, const std::string& name, const sandmoat::Settings& settings = {}) {
  const std::string path = host.helper_dir() + "/plugins/" + name + ".so";
  void* library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_NODELETE);
  const void* found = library != nullptr ? ::dlsym(library, "sandmoat_plugin") : nullptr;
  const auto* descriptor = static_cast<const sandmoat::Descriptor*>(found);
  if (descriptor == nullptr || descriptor->kind != std::string_view(Kind::kind)) {
    throw sandmoat::Error(sandmoat::code::unavailable, "cannot load " + path + " as a " + Kind::kind);
  }
  return std::unique_ptr<Kind>(static_cast<Kind*>(descriptor->create(host, settings).release()));
}
