#pragma once

#include "host/control/processes.hpp"
#include "host/rest/call.hpp"

namespace sandmoat::host {

enum class Encoding : std::uint8_t { text, base64 };

/// A member that would be empty is left out.
void add_shortcomings(Json& object, const Shortcomings& shortcomings);

/// As JSON, output can grow sixfold. So a large answer is written piece by piece, as its caller reads it.
Response exec_answer(const Call& call, ExecResult result, Encoding encoding);

}  // namespace sandmoat::host
