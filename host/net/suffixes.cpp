#include "host/net/suffixes.hpp"

#include <libpsl.h>

#include <string>

namespace sandmoat::host {
namespace {

// The list also has entries such as `*.compute.amazonaws.com`, which make every child of a name a suffix.
bool is_public(const char* name) {
  static const psl_ctx_t* const list = ::psl_latest(nullptr);
  return ::psl_is_public_suffix(list, name) != 0 ||
         ::psl_is_public_suffix(list, ("_." + std::string(name)).c_str()) != 0;
}

}  // namespace

extern "C" __attribute__((visibility("default"))) const SuffixModule sandmoat_suffixes{SANDMOAT_VERSION, is_public};

}  // namespace sandmoat::host
