#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace sandmoat::host {

/// A trust store in the JKS format, for Java, which cannot read PEM. Each certificate is given as Base64.
std::string java_key_store(const std::vector<std::string_view>& certificates);

}  // namespace sandmoat::host
