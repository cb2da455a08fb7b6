#pragma once

#include <string>
#include <string_view>
#include <vector>

/// Keeps the usual forms of a credential out of what is recorded. docs/reference/events.md lists the forms.
/// Mask a text before cutting it to length, since a cut can remove what marks a secret, such as the `@` of a URL.
namespace sandmoat::wire {

/// `text` with `***` in place of each secret. It may be a script, prose or JSON. The time is linear in its length.
std::string masked(std::string_view text);

/// The same for a command, in which a flag also marks the argument that follows it.
std::vector<std::string> masked(const std::vector<std::string>& argv);

}  // namespace sandmoat::wire
