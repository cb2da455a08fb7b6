#include "host/config/setup.hpp"

#include "host/input/rules.hpp"
#include "host/input/shapes.hpp"

namespace sandmoat::host {

core::Setup read_setup(const Field& table, std::vector<Mount> mounts) {
  core::Setup setup;
  setup.scripts = table["setup"].texts(100, max_argument);
  setup.allow = read_rules(table["setup_allow"]);
  setup.mounts = std::move(mounts);
  setup.timeout =
      table["setup_timeout"].duration(std::chrono::seconds(1), std::chrono::hours(12)).value_or(setup.timeout);
  setup.build_disk = table["build_disk"].size(16 * MiB, largest_size);
  return setup;
}

}  // namespace sandmoat::host
