// The client of a sandmoat server.
#include <Poco/URI.h>

#include "host/modules/http_call.hpp"
#include "host/modules/http_tls.hpp"

namespace sandmoat::host::http {
namespace {

namespace net = Poco::Net;

Poco::URI parse_url(const std::string& text) {
  try {
    Poco::URI url(text);
    if ((url.getScheme() == "http" || url.getScheme() == "https") && !url.getHost().empty() &&
        url.getUserInfo().empty()) {
      return url;
    }
  } catch (const Poco::SyntaxException&) {  // NOLINT(bugprone-empty-catch): reported below.
  }
  throw Error(code::invalid, "the server's URL must look like http://127.0.0.1:7800");
}

}  // namespace

HttpHandler connect(const std::string& url_text, const std::string& key, const Trust& trust) {
  const Poco::URI url = parse_url(url_text);
  const net::Context::Ptr tls =
      url.getScheme() == "https" ? client_context(trust.authorities, trust.authorities.empty()) : nullptr;
  const std::string server_name = trust.name.empty() ? url.getHost() : trust.name;
  std::string prefix = url.getPath();
  if (prefix.ends_with('/')) prefix.pop_back();

  return [=](const HttpRequest& request) {
    net::HTTPRequest header(request.method, prefix + request.target, net::HTTPMessage::HTTP_1_1);
    header.setHost(url.getHost(), url.getPort());
    header.setKeepAlive(false);
    if (!key.empty()) header.set("Authorization", "Bearer " + key);
    std::unique_ptr<Call> call;
    try {
      const net::StreamSocket socket = dial(url.getHost(), url.getPort());
      call = std::make_unique<Call>(tls ? secure(socket, tls, server_name) : socket, request.stop);
      const net::HTTPResponse& response = call->exchange(header, request);
      return HttpResponse{.status = response.getStatus(), .headers = headers_of(response), .body = std::move(call)};
    } catch (const Poco::Exception& error) {
      const std::string message = "cannot reach the server at " + url_text + ": " + error.displayText();
      if (!call) throw Unsent(code::unavailable, message);
      throw Error(code::unavailable, message);
    }
  };
}

}  // namespace sandmoat::host::http
