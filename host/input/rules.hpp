#pragma once

#include <sandmoat/rules.hpp>

#include "host/input/field.hpp"

namespace sandmoat::host {

/// Reads `HOST`, `*.HOST` or either with a port, from `text`. A fault is reported at `where`.
Rule read_host_pattern(const std::string& text, const Field& where);

/// An allow-list: each entry is such a pattern, `tcp://HOST:PORT`, or an object with `host`, `methods` and `paths`.
std::vector<Rule> read_rules(const Field& list);

}  // namespace sandmoat::host
