#pragma once

#include <Poco/Net/Context.h>
#include <Poco/Net/HTTPRequest.h>
#include <Poco/Net/HTTPResponse.h>

#include "host/net/http_body.hpp"

/// The client's side of one exchange. Until the answer's body is read, a failure is a `Poco::Exception`.
namespace sandmoat::host::http {

Poco::Net::StreamSocket dial(const std::string& host, std::uint16_t port);
/// Throws unless the server is `name`.
Poco::Net::StreamSocket secure(Poco::Net::StreamSocket socket, const Poco::Net::Context::Ptr& tls,
                               const std::string& name);

/// One request, and then the body of its response.
class Call : public Reader, private Poco::Net::HTTPSession {
 public:
  using Keeper = std::function<void(const Poco::Net::StreamSocket&)>;
  /// `keep` gets the connection in the end, if it is fit for another request.
  Call(const Poco::Net::StreamSocket& connected, const std::stop_token& stop, Keeper keep = {});
  ~Call() override;

  /// Returns the head of the final answer.
  const Poco::Net::HTTPResponse& exchange(Poco::Net::HTTPRequest& header, const HttpRequest& request);
  std::size_t read(std::span<char> buffer) override { return body_ ? body_->read(buffer) : 0; }
  /// For what takes the connection over after a 101.
  Poco::Net::HTTPSession& session() { return *this; }

 private:
  using HTTPSession::read;
  struct HangUp {
    int socket;
    void operator()() const;
  };

  void receive_head();

  std::stop_token stop_;
  std::optional<std::stop_callback<HangUp>> on_stop_;
  Keeper keep_;
  bool reusable_ = false;
  Poco::Net::HTTPResponse response_;
  std::optional<BodyReader> body_;
};

}  // namespace sandmoat::host::http
