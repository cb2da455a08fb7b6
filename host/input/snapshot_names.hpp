#pragma once

#include "host/input/field.hpp"

namespace sandmoat::host {

inline constexpr std::string_view snapshot_id_start = "snap-";

/// The name for a new snapshot, which cannot be taken for an id. Empty if there is none.
inline std::string read_snapshot_name(const Field& field) {
  std::string name = field.name().value_or("");
  if (name.starts_with(snapshot_id_start)) field.fail("must not start with snap-, as the ids of snapshots do");
  return name;
}

}  // namespace sandmoat::host
