#pragma once

#include <Poco/Net/Context.h>
#include <Poco/Net/StreamSocket.h>

#include <sandmoat/streams.hpp>

#include "host/net/http.hpp"
#include "host/net/http_parser.hpp"

/// The client's side of one exchange, for code that has a thread to block. Until the answer's body is read, a failure
/// is a `Poco::Exception`.
namespace sandmoat::host::http {

/// For making a connection, and again for its TLS handshake.
inline constexpr Duration connect_timeout = std::chrono::seconds(10);
inline constexpr int max_interim_responses = 16;

void set_client_options(int socket);
std::string host_header(const std::string& host, std::uint16_t port);
/// The error for a sandmoat server to which no connection could be made.
Unsent unsent(const std::string& url, const std::string& cause);

Poco::Net::StreamSocket dial(const std::string& host, std::uint16_t port, Duration limit = connect_timeout);
/// Throws unless the server is `name`.
Poco::Net::StreamSocket secure(Poco::Net::StreamSocket socket, const Poco::Net::Context::Ptr& tls,
                               const std::string& name, Duration limit = connect_timeout);

/// One request, and then the body of its response.
class Call : public PieceReader {
 public:
  using Keeper = std::function<void(const Poco::Net::StreamSocket&)>;
  /// `keep` gets the connection in the end, if it is fit for another request.
  Call(const Poco::Net::StreamSocket& connected, const std::stop_token& stop, Keeper keep = {});
  ~Call() override;

  /// Sends `request` to `target`, with those of `defaults` that it lacks. Returns the head of the final answer.
  Head exchange(const HttpRequest& request, const std::string& target, Headers defaults);

 protected:
  std::string next_piece() override;

 private:
  struct HangUp {
    int socket;
    void operator()() const;
  };

  void send(std::string_view bytes);
  bool send_body(Reader& body, bool chunked);
  void receive();
  Head receive_head(Parser::Expect expected);

  Poco::Net::StreamSocket socket_;
  std::stop_token stop_;
  std::optional<std::stop_callback<HangUp>> on_stop_;
  Keeper keep_;
  bool reusable_ = false;
  Parser parser_{Parser::Expect::response};
};

}  // namespace sandmoat::host::http
