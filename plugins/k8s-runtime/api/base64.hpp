#pragma once

#include <sstream>
#include <string>

#include <Poco/Base64Decoder.h>
#include <Poco/Base64Encoder.h>

namespace sandmoat::k8s {

inline std::string to_base64(const std::string& bytes) {
  std::ostringstream text;
  Poco::Base64Encoder encoder(text);
  encoder.rdbuf()->setLineLength(0);
  encoder << bytes;
  encoder.close();
  return text.str();
}

/// It stops at the first character that is not Base64.
inline std::string from_base64(const std::string& text) {
  std::istringstream source(text);
  Poco::Base64Decoder decoder(source);
  std::ostringstream bytes;
  bytes << decoder.rdbuf();
  return bytes.str();
}

}  // namespace sandmoat::k8s
