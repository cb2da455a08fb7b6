#pragma once

#include <optional>
#include <string>

#include <sandmoat/descriptors.hpp>

/// The host's own files in the state folder.
namespace sandmoat::host {

/// Makes the folder, for its owner alone. Refuses one that another user could change.
void prepare_state_folder(const std::string& folder);

/// The key in `admin.key`, which is made if it is missing.
std::string generated_admin_key(const std::string& folder);

/// Publishes a server's URL for as long as the result is held. Empty if another server has done so.
Fd announce_server(const std::string& folder, const std::string& url);

bool has_had_a_server(const std::string& folder);

/// The URL of a living server. What a dead one left is ignored, so the key never goes to whoever has its port now.
std::optional<std::string> announced_server(const std::string& folder);

}  // namespace sandmoat::host
