#include "host/net/message.hpp"

#include <sandmoat/streams.hpp>

#include "host/async/wait.hpp"

namespace sandmoat::host {

HttpResponse call_blocking(const RequestHandler& handler, const HttpRequest& request) {
  const std::unique_ptr<Body> body = request.body != nullptr ? body_of(borrowed(*request.body)) : nullptr;
  Response response = block_on(handler({request.method, request.target, request.headers, body.get(), request.stop}));
  HttpResponse blocking{response.status, std::move(response.headers), nullptr, response.length};
  if (response.body) {
    blocking.body = blocking_reader(std::move(response.body));
  } else if (response.status != 204) {
    if (!response.length || request.method != "HEAD") blocking.length = response.text.size();
    blocking.body = std::make_unique<StringReader>(std::move(response.text));
  }
  return blocking;
}

}  // namespace sandmoat::host
