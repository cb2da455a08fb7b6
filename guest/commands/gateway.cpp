#include "guest/commands/gateway.hpp"

#include <boost/asio/ip/tcp.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/buffer_body.hpp>
#include <boost/beast/http/read.hpp>
#include <nlohmann/json.hpp>

#include <sandmoat/descriptors.hpp>

#include "guest/address.hpp"

namespace sandmoat::guest::commands {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;

class Exchange : public Reader {
 public:
  explicit Exchange(const std::string& gateway) {
    const sockaddr_in address = parse_address(gateway);
    socket_.open(asio::ip::tcp::v4());
    checked(::connect(socket_.native_handle(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
            "the gateway");
    parser_.body_limit(UINT64_MAX);
    buffer_.reserve(64 * KiB);
  }

  // False once the gateway has answered or gone.
  bool send(std::string_view bytes) {
    const int socket = socket_.native_handle();
    for (ssize_t sent = 0; !bytes.empty(); bytes.remove_prefix(static_cast<std::size_t>(sent))) {
      if (wait_for(socket, POLLIN, 0) || (sent = ::send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL)) < 0)
        return false;
    }
    return true;
  }

  HttpResponse receive() {
    boost::system::error_code failure;
    http::read_header(socket_, buffer_, parser_, failure);
    if (failure) throw Error(code::unavailable, "the gateway gave no answer: " + failure.message());
    HttpResponse response{static_cast<int>(parser_.get().result_int())};
    for (const auto& field : parser_.get())
      response.headers[lower(std::string(field.name_string()))] = std::string(field.value());
    return response;
  }

  std::size_t read(std::span<char> space) override {
    auto& body = parser_.get().body();
    body.data = space.data();
    for (body.size = space.size(); body.size == space.size() && !parser_.is_done();) {
      boost::system::error_code failure;
      http::read_some(socket_, buffer_, parser_, failure);
      if (failure && failure != http::error::need_buffer) throw Error(code::unavailable, "the answer was cut short");
    }
    return space.size() - body.size;
  }

 private:
  asio::io_context loop_;
  asio::ip::tcp::socket socket_{loop_};
  boost::beast::flat_buffer buffer_;
  http::response_parser<http::buffer_body> parser_;
};

std::string chunk_of(std::string_view bytes) {
  std::array<char, 16> digits{};
  std::string chunk(digits.data(), std::to_chars(digits.begin(), digits.end(), bytes.size(), 16).ptr);
  return chunk.append("\r\n").append(bytes).append("\r\n");
}

}  // namespace

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string gateway_address() {
  const std::string url = variable("SANDMOAT_GATEWAY");
  if (!url.starts_with("http://")) throw Error(code::invalid, "SANDMOAT_GATEWAY is not set");
  return url.substr(std::strlen("http://"));
}

HttpResponse ask(const HttpRequest& request) {
  const std::string gateway = gateway_address();
  auto exchange = std::make_unique<Exchange>(gateway);
  std::string head =
      request.method + " " + request.target + " HTTP/1.1\r\nHost: " + gateway + "\r\nConnection: close\r\n";
  for (const auto& [name, value] : request.headers) head.append(name).append(": ").append(value).append("\r\n");
  bool going = exchange->send(head + (request.body != nullptr ? "Transfer-Encoding: chunked\r\n\r\n" : "\r\n"));
  for (std::string buffer(64 * KiB, '\0'); going && request.body != nullptr;) {
    const std::size_t size = request.body->read(buffer);
    going = exchange->send(chunk_of({buffer.data(), size})) && size > 0;
  }
  HttpResponse response = exchange->receive();
  response.body = std::move(exchange);
  if (response.status < 300) return response;
  const std::string text = read_all(response.body.get(), 1, "the gateway's answer");
  const Json problem = Json::parse(text, nullptr, false);
  const std::string fallback =
      "the server behind " + path_in(request.target) + " answered " + std::to_string(response.status) + " " + text;
  if (!problem.is_object()) throw Error(code::unavailable, fallback);
  throw Error(problem.value("code", code::unavailable), problem.value("detail", fallback));
}

}  // namespace sandmoat::guest::commands
