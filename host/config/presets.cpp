#include "host/config/presets.hpp"

#include <sandmoat/descriptors.hpp>

#include "host/input/text.hpp"
#include "host/install/install.hpp"

namespace sandmoat::host {

Field find_preset(const std::string& name) {
  if (!is_dns_label(name)) return {};
  const std::string file = helper_dir() + "/presets/" + name + ".toml";
  const auto text = read_file(file, 1 * MiB);
  return text ? parse_toml(*text, {.file = file})["plugin"][name] : Field();
}

}  // namespace sandmoat::host
