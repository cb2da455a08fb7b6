#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include <sandmoat/types.hpp>

namespace sandmoat {

/// Names are lower case.
using Headers = std::map<std::string, std::string>;

struct HttpRequest {
  std::string method;
  std::string target;  ///< The path and query, still percent-encoded.
  Headers headers;
  Reader* body = nullptr;  ///< Null when there is none. Valid until the response is returned.
  std::stop_token stop;    ///< Fires when nobody waits for the answer any more.
};

struct HttpResponse {
  int status = 200;
  Headers headers;
  std::unique_ptr<Reader> body;
  std::optional<std::uint64_t> length;  ///< Where it is known beforehand.
};

}  // namespace sandmoat
