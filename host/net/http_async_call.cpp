#include "host/net/http_async_call.hpp"

#include <Poco/Net/NetException.h>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/worker_pool.hpp>

#include "host/net/http_body.hpp"
#include "host/net/http_call.hpp"
#include "host/net/http_tls.hpp"
#include "host/net/websocket.hpp"

namespace sandmoat::host::http {
namespace {

// Looking a name up blocks, so it happens on a thread that is there for that.
Task<Poco::Net::SocketAddress> resolve(std::string hostname, std::uint16_t port) {
  if (Poco::Net::IPAddress literal; Poco::Net::IPAddress::tryParse(hostname, literal)) {
    co_return Poco::Net::SocketAddress(literal, port);
  }
  static WorkerPool resolvers(4);
  Poco::Net::SocketAddress address;
  std::string failure;
  Signal resolved;
  resolvers.post(hostname, [&] {
    try {
      address = Poco::Net::SocketAddress(hostname, port);
    } catch (const Poco::Exception& error) {
      failure = error.displayText();
    }
    resolved.notify();
  });
  co_await resolved.wait();
  if (!failure.empty()) throw Error(code::unavailable, failure);
  co_return address;
}

Task<Fd> connect_to(Poco::Net::SocketAddress address, std::stop_token stop) {
  Fd fd(checked(::socket(address.af(), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket"));
  set_client_options(fd.get());
  int failure = ::connect(fd.get(), address.addr(), address.length()) == 0 ? 0 : errno;
  if (failure == EINPROGRESS) {
    const bool answered = co_await until_ready(fd.get(), Direction::write, connect_timeout, stop);
    if (!answered) throw TimedOut();
    socklen_t size = sizeof failure;
    ::getsockopt(fd.get(), SOL_SOCKET, SO_ERROR, &failure, &size);
  }
  if (failure != 0) throw Error(code::unavailable, errno_text(failure));
  co_return fd;
}

// A socket that is shut down when nobody waits for its answer any more.
struct StoppableSocket {
  StoppableSocket(Fd fd, const std::stop_token& stop)
      : socket(std::move(fd)), on_stop(stop, [this] { socket.shut_down(); }) {}

  Socket socket;
  std::stop_callback<std::function<void()>> on_stop;
};

Task<std::shared_ptr<Socket>> open_connection(const Destination* server, std::stop_token stop) {
  try {
    const Poco::Net::SocketAddress address = co_await resolve(server->host, server->port);
    Fd fd = co_await connect_to(address, stop);
    const auto owner = std::make_shared<StoppableSocket>(std::move(fd), stop);
    if (server->tls != nullptr) {
      co_await owner->socket.start_tls(client_session(server->tls, server->name), connect_timeout);
    }
    co_return std::shared_ptr<Socket>(owner, &owner->socket);
  } catch (const Error& error) {
    throw unsent(server->url, error.what());
  }
}

std::string request_head(const Destination& server, Request& request) {
  Headers headers = std::exchange(request.headers, {});
  for (const char* name : {"host", "connection", "transfer-encoding", "expect"}) headers.erase(name);
  if (request.body == nullptr) headers.erase("content-length");
  if (request.body != nullptr && !headers.contains("content-length")) headers["transfer-encoding"] = "chunked";
  const bool upgrades = headers.contains("upgrade");
  headers["host"] = host_header(server.host, server.port);
  headers["connection"] = upgrades ? "Upgrade" : "Close";
  return format_head(request.method + " " + request.target + " HTTP/1.1", headers);
}

// A failure of the body is thrown. One of the connection is not, since the server's answer, or its lack, says more.
Task<> send_upload(Socket* socket, Body* body, bool chunked) {
  // A server that refuses an upload says so at once, and then ends its half of the connection.
  for (bool ended = false; !ended && !wait_for(socket->descriptor(), POLLRDHUP, 0);) {
    std::string piece = co_await body->next();
    ended = piece.empty();
    if (chunked) piece = format_chunk(piece);
    try {
      co_await socket->write(piece, forever);
    } catch (const Error&) {
      ended = true;
    }
  }
}

Error unreachable(const Destination& server, const Error& cause) {
  return {code::unavailable, "cannot reach the server at " + server.url + ": " + cause.what()};
}

// Leaves `parser` at the start of the final answer's body.
Task<Head> receive_final_head(Socket* socket, Parser* parser, Parser::Expect expected) {
  for (int interim = 0; interim <= max_interim_responses;) {
    std::optional<Head> head = parser->take_head();
    if (!head) {
      parser->feed(co_await socket->read(forever));
    } else if (head->status >= 200 || head->status == 101) {
      co_return std::move(*head);
    } else {
      *parser = Parser(expected, parser->take_rest());
      ++interim;
    }
  }
  parser->fail("it gave no final answer");
}

}  // namespace

Task<Response> call_server(Destination server, Request request) {
  const std::shared_ptr<Socket> socket = co_await open_connection(&server, request.stop);
  const bool upgrades = request.headers.contains("upgrade");
  const bool chunked = !request.headers.contains("content-length");
  const std::string text = request_head(server, request);
  try {
    co_await socket->write(text, forever);
  } catch (const Error& error) {
    throw unreachable(server, error);
  }
  if (request.body != nullptr) co_await send_upload(socket.get(), request.body, chunked);

  const auto expected = request.method == "HEAD" ? Parser::Expect::response_without_body : Parser::Expect::response;
  Parser parser(expected);
  Head head;
  try {
    head = co_await receive_final_head(socket.get(), &parser, expected);
    if (head.status == 101 && !upgrades) parser.fail("it switched protocols unasked");
  } catch (const Error& error) {
    throw unreachable(server, error);
  }

  Response response;
  response.status = head.status;
  if (head.status == 101) {
    response.body = std::make_unique<WebSocket>(socket, parser.take_rest(), Side::client, forever);
    co_return response;
  }
  response.headers = std::move(head.headers);
  for (const char* name : {"connection", "content-length", "date", "transfer-encoding"}) response.headers.erase(name);
  if (head.status == 204 || head.status == 304) co_return response;
  auto body = std::make_unique<IncomingBody>(socket, std::move(parser), forever);
  if (expected == Parser::Expect::response && head.length && *head.length <= 64 * KiB) {
    while (!body->parser().finished()) response.text += co_await body->next();
    co_return response;
  }
  response.length = head.length;
  response.body = std::move(body);
  co_return response;
}

}  // namespace sandmoat::host::http
