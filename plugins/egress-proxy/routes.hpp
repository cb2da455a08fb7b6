#pragma once

#include <string>
#include <string_view>

#include <sandmoat/egress.hpp>

/// What the gateway answers, apart from any socket.
namespace sandmoat::egress {

struct Answer {
  unsigned status = 200;
  std::string json;
};

Answer route(const Identity& caller, std::string_view method, std::string_view target);
Answer problem(unsigned status, const char* code, const std::string& detail);

}  // namespace sandmoat::egress
