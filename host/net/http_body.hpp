#pragma once

#include "host/async/body.hpp"
#include "host/net/http_parser.hpp"
#include "host/net/socket.hpp"

namespace sandmoat::host::http {

/// The body of a message whose head `parser` has just given. It may be awaited on any scheduler.
class IncomingBody : public Body {
 public:
  /// It fails when nothing has arrived for `idle`.
  IncomingBody(std::shared_ptr<Socket> socket, Parser parser, Duration idle)
      : socket_(std::move(socket)), parser_(std::move(parser)), idle_(idle) {}

  Task<std::string> next() override;
  Parser& parser() { return parser_; }

 private:
  std::shared_ptr<Socket> socket_;
  Parser parser_;
  Duration idle_;
};

}  // namespace sandmoat::host::http
