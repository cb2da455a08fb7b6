#pragma once

#include <arpa/inet.h>

#include <string>

#include <sandmoat/error.hpp>

namespace sandmoat::guest {

/// Reads "127.0.0.1:80". The guest looks up no names.
inline sockaddr_in parse_address(const std::string& text) {
  const std::size_t colon = text.find(':');
  sockaddr_in address{.sin_family = AF_INET};
  if (colon == std::string::npos || ::inet_pton(AF_INET, text.substr(0, colon).c_str(), &address.sin_addr) != 1) {
    throw Error(code::invalid, "'" + text + "' is not an address and a port");
  }
  address.sin_port = htons(static_cast<std::uint16_t>(std::stoi(text.substr(colon + 1))));
  return address;
}

}  // namespace sandmoat::guest
