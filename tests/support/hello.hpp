#pragma once

#include <string>

namespace sandmoat::test {

/// The shortest TLS ClientHello that names a server.
inline std::string client_hello(const std::string& name) {
  const auto sized = [](int width, const std::string& bytes) {
    std::string vector;
    while (width-- > 0) vector += static_cast<char>(bytes.size() >> (8 * width));
    return vector + bytes;
  };
  const std::string extension = std::string(2, '\0') + sized(2, sized(2, '\0' + sized(2, name)));
  const std::string hello =
      "\3\3" + std::string(32, 'r') + sized(1, "") + sized(2, "\x13\1") + sized(1, {'\0'}) + sized(2, extension);
  return "\x16\3\1" + sized(2, "\1" + sized(3, hello));
}

}  // namespace sandmoat::test
