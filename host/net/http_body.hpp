#pragma once

#include <optional>
#include <string>

#include <Poco/Net/HTTPMessage.h>
#include <Poco/Net/HTTPSession.h>

#include "host/net/http.hpp"

namespace sandmoat::host::http {

/// The body of a message whose header `session` has just read. Poco's own streams end quietly when a body is cut
/// short or a chunk's size is nonsense, and half a file would then pass for a whole one.
class BodyReader : public Reader {
 public:
  /// `code` is that of the errors that it throws.
  BodyReader(Poco::Net::HTTPSession& session, const Poco::Net::HTTPMessage& message, const char* code);

  /// For a response, which with neither a length nor chunks ends with its connection.
  void last_until_close(const Poco::Net::HTTPMessage& message);
  std::size_t read(std::span<char> buffer) override;
  [[nodiscard]] bool finished() const { return left_ == 0 && !chunked_; }

 private:
  std::string read_line();
  void next_chunk();

  Poco::Net::HTTPSession& session_;
  const char* code_;
  bool chunked_ = false;  // And the last chunk is still to come.
  bool in_chunks_ = false;
  bool until_close_ = false;
  std::uint64_t left_ = 0;
};

/// Sends `body` to its end, in chunks if `chunked`. Stops early, and returns false, when `proceed` says so.
bool send_body(Poco::Net::StreamSocket& socket, Reader& body, bool chunked, const std::function<bool()>& proceed);
void send_all(Poco::Net::StreamSocket& socket, std::string_view bytes);

Headers headers_of(const Poco::Net::HTTPMessage& message);

std::unique_ptr<HttpServer> listen(const std::string& host, std::uint16_t port, Duration idle, Credentials credentials);
void check(const KeyPair& pair);
HttpHandler connect(const std::string& url, const std::string& key, const Trust& trust);
std::unique_ptr<HttpClient> outbound(const Network& network);

}  // namespace sandmoat::host::http
