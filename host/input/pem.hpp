#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace sandmoat::host {

/// The Base64 of each certificate in PEM text.
std::vector<std::string_view> base64_blocks(std::string_view pem);

/// The certificates in a PEM text, without whatever else it holds, such as a key.
std::string certificates_in(std::string_view pem);

}  // namespace sandmoat::host
