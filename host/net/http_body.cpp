#include "host/net/http_body.hpp"

namespace sandmoat::host::http {

Task<std::string> IncomingBody::next() {
  while (true) {
    std::string piece = parser_.take_body();
    if (!piece.empty() || parser_.finished()) co_return piece;
    try {
      parser_.feed(co_await socket_->read(idle_));
    } catch (const TimedOut&) {
      parser_.fail("the body stopped arriving");
    } catch (const Error& error) {
      parser_.fail(std::string("the body was cut short: ") + error.what());
    }
  }
}

}  // namespace sandmoat::host::http
