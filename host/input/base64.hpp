#pragma once

#include <optional>
#include <sstream>
#include <string>

#include <Poco/Base64Decoder.h>
#include <Poco/Base64Encoder.h>

namespace sandmoat::host {

inline std::string to_base64(std::string_view bytes) {
  std::ostringstream text;
  Poco::Base64Encoder encoder(text);
  encoder.rdbuf()->setLineLength(0);
  encoder.write(bytes.data(), static_cast<std::streamsize>(bytes.size()));
  encoder.close();
  return text.str();
}

inline std::optional<std::string> from_base64(std::string_view text) {
  std::string compact(text);
  std::erase_if(compact, [](char c) { return c == '\n' || c == '\r'; });
  std::istringstream input(compact);
  Poco::Base64Decoder decoder(input);
  std::ostringstream bytes;
  bytes << decoder.rdbuf();
  // Poco stops quietly at what it cannot read, so the result must give the text back.
  if (to_base64(bytes.view()) != compact) return std::nullopt;
  return bytes.str();
}

}  // namespace sandmoat::host
