#pragma once

#include <sandmoat/http_helpers.hpp>

/// One short exchange with a server that the operator chose.
namespace sandmoat {

struct ServerRequest {
  std::string method = "GET";
  Url url;
  Headers headers;
  std::string body;
};

struct ServerAnswer {
  int status = 0;
  std::string body;
  [[nodiscard]] bool is_success() const { return status / 100 == 2; }
};

/// Throws `unavailable` if the whole answer has not come within `timeout`, is larger than 4 MiB, or `stop` fires.
ServerAnswer ask_server(HttpClient& client, ServerRequest request, Duration timeout, const std::stop_token& stop);

}  // namespace sandmoat
