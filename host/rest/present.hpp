#pragma once

#include "core/json.hpp"
#include "core/run.hpp"

/// Records as the API shows them: bytes, seconds and RFC 3339.
namespace sandmoat::host {

Json present(const core::Run& run);
Json present(const core::Project& project);
/// The `[connectors.NAME]` tables, without their secrets.
Json present_connectors(const core::Policy& policy);

/// Null for empty text.
inline Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

}  // namespace sandmoat::host
