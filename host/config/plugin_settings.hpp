#pragma once

#include <span>

#include <sandmoat/plugin.hpp>

#include "host/input/field.hpp"

namespace sandmoat::host {

/// Refuses a key of `table` that is neither declared nor one of `others`.
void check_setting_keys(const Field& table, std::span<const Setting> declared, std::vector<std::string_view> others);

/// Reads the values of the declared keys, and the tables within them. An error names the file, the line and the key.
Settings read_settings(const Field& table, std::span<const Setting> declared, const Field& preset = {});

}  // namespace sandmoat::host
