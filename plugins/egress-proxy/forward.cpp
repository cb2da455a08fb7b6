// A request to an outside host, and its answer. Each piece of a body is passed on as it comes.
#include "held_body.hpp"
#include "judge/masking.hpp"
#include "judge/reasons.hpp"

namespace sandmoat::egress {
namespace {

constexpr std::size_t max_response_head = 128 * KiB;
constexpr std::size_t max_repeated_request = 1 * MiB;
constexpr int max_interim_responses = 16;
// This much can unpack to a thousand times its size, and other sandboxes wait for the thread meanwhile.
constexpr std::size_t compressed_piece = 16 * KiB;

// Sends `start`, and then the rest of the message's body.
Task<> pass_body(Channel* from, Message* message, Channel* to, bool chunked, std::string start) {
  while (true) {
    {
      std::string out = std::exchange(start, {});
      const std::string content = take_content(*from, *message);
      append_content(out, content, chunked, message->done());
      co_await to->write(out);
    }
    if (message->done()) co_return;
    if (message->framing == Message::Framing::sized) {
      const std::uint64_t passed = co_await from->pour(to, message->remaining());
      message->skip(passed);
      if (!message->done()) message->end_of_input();
      co_return;
    }
    co_await await_content(from, message);
  }
}

// The next piece of an answer's body as the sandbox gets it. Only if it is to `wait` does it read from the server.
Task<std::string> masked_piece(Channel* from, Message* response, Masking* masking, bool wait) {
  const std::size_t most = masking->is_compressed() ? compressed_piece : SIZE_MAX;
  const std::size_t pending = from->pending().size();
  std::string piece = take_content(*from, *response, most);
  if (from->pending().size() < pending) {
    co_await from->give_way();
  } else if (wait && !response->done()) {
    co_await await_content(from, response);
    piece = take_content(*from, *response, most);
  }
  masking->pass(piece, response->done());
  co_return piece;
}

struct Forwarding {
  Connection* connection;
  Exchange* exchange;
  std::vector<Credential> credentials;
  std::unique_ptr<Masking> masking;  // Null where the server knows no secret.
  bool sent = false;
  std::unique_ptr<Message> response;

  // Without a `length`, the body is as long as the server's.
  void add_framing(std::string& head, std::optional<std::uint64_t> length) const {
    exchange->keep_alive = exchange->keep_alive && sent;
    if (response->framing == Message::Framing::none) {
      // The length in an answer to HEAD is that of the body which was left out.
      if (response->count("content-length") > 0) append_field(head, "Content-Length", std::to_string(response->length));
      Connection::end_head(head, *exchange);
    } else {
      if (!length && response->framing == Message::Framing::sized) length = response->length;
      Connection::finish_head(head, *exchange, length);
    }
  }

  Task<> pass_masked(std::string out) {
    Channel* upstream = connection->upstream.get();
    const std::optional<std::uint64_t> length = masking->length();
    // A compressed body may be refused, and the sandbox can be told why only before it has the head.
    std::string piece = co_await masked_piece(upstream, response.get(), masking.get(), masking->is_compressed());
    add_framing(out, length);
    while (true) {
      if (out.empty() && !exchange->chunked) {
        out.swap(piece);
      } else {
        append_content(out, piece, exchange->chunked, response->done());
      }
      co_await connection->client.write(out);
      if (response->done()) co_return;
      // An idle stream keeps no buffer.
      std::string().swap(out);
      std::string().swap(piece);
      piece = co_await masked_piece(upstream, response.get(), masking.get(), true);
    }
  }

  Task<> receive() {
    response = co_await read_response(connection, exchange->request.method);
    std::string head = masking ? masking->begin(*response) : incoming_response(*response, Mask());
    Channel* upstream = connection->upstream.get();
    if (response->status == 101) {
      if (!asks_for_websocket(exchange->request) || !response->lists("upgrade", "websocket")) {
        throw Error(reason::bad_gateway, "the server switched to a protocol that was not asked for");
      }
      exchange->answered = true;
      head += "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
      co_await connection->client.write(head);
      const auto frames = masking ? std::make_unique<MaskedFrames>(masking->frames()) : nullptr;
      co_await connection->pipe(frames.get());
      co_return;
    }

    if (masking) {
      co_await pass_masked(std::move(head));
    } else {
      add_framing(head, std::nullopt);
      co_await pass_body(upstream, response.get(), &connection->client, exchange->chunked, std::move(head));
    }
    if (sent) {
      release_upstream(*connection, *response);
    } else {
      upstream->close();
      connection->client.finish();
      connection->linger();
    }
  }

  Task<> send_rest(std::string start) {
    Message& request = exchange->request;
    try {
      co_await pass_body(&connection->client, &request, connection->upstream.get(),
                         request.framing == Message::Framing::chunked, std::move(start));
      sent = true;
    } catch (const Error& error) {
      // A server may answer, and stop reading. Its answer still counts.
      if (error.code() != reason::bad_gateway) throw;
    }
  }
};

// Nothing is sent, and no name is looked up, until the policies have seen the whole request.
Task<> inspect(Connection* connection, Exchange* exchange, HeldBody* held) {
  const HostPort to = exchange->target.to;
  if (asks_for_websocket(exchange->request)) {
    throw Error(refused_by_policy, "a policy reads the requests to " + to.text() + ", and could not read a WebSocket");
  }
  const std::int64_t limit = connection->tenant->identity.grants.max_inspected_body;
  const bool complete = co_await hold_body(connection, exchange, static_cast<std::size_t>(limit), held);
  if (!complete) throw too_large_to_inspect(to, limit);
  co_await ask_policies(connection, &exchange->request, exchange->target, held->bytes);
}

bool can_be_repeated(std::string_view method) {
  return method == "GET" || method == "HEAD" || method == "OPTIONS" || method == "PUT" || method == "DELETE";
}

}  // namespace

Task<bool> read_head(Channel* channel, Message* message, std::size_t limit) {
  while (true) {
    if (const std::size_t size = message->parse_head(channel->pending(), limit); size > 0) {
      channel->consume(size);
      co_return true;
    }
    const bool more = co_await channel->fill();
    if (!more && channel->pending().empty()) co_return false;
    if (!more) message->end_of_input();
  }
}

Task<std::unique_ptr<Message>> read_response(Connection* connection, std::string_view method) {
  const bool bodiless = method == "HEAD" || method == "CONNECT";
  for (int interim = 0; interim <= max_interim_responses; ++interim) {
    auto response =
        std::make_unique<Message>(bodiless ? Message::Kind::response_without_body : Message::Kind::response);
    const bool answered = co_await read_head(connection->upstream.get(), response.get(), max_response_head);
    if (!answered) break;
    if (response->status >= 200 || response->status == 101) co_return response;
  }
  throw Error(reason::bad_gateway, "the server gave no answer");
}

std::string take_content(Channel& channel, Message& message, std::size_t most) {
  std::string content;
  channel.consume(message.parse_body(channel.pending().substr(0, most), content));
  return content;
}

Task<> await_content(Channel* channel, Message* message) {
  const bool more = co_await channel->fill();
  if (!more) message->end_of_input();
}

Task<> forward(Connection* connection, Exchange* exchange) {
  Message& request = exchange->request;
  const Target& target = exchange->target;
  const Matcher& matcher = connection->shared.matcher();
  require_same_host(matcher, request, target);
  HeldBody held;
  if (const Grants& grants = connection->tenant->identity.grants; is_inspected(matcher, grants.inspected, target.to)) {
    judge_request(matcher, grants, request,
                  target);  // It is judged again below, since its grants may change meanwhile.
    co_await inspect(connection, exchange, &held);
  }
  Forwarding forwarding{connection, exchange,
                        judge_request(matcher, connection->tenant->identity.grants, request, target)};
  for (const Credential& credential : forwarding.credentials) exchange->decision.credentials.push_back(credential.name);

  const Network& network = connection->shared.setup.network;
  const Destination destination{.to = target.to, .tls = target.tls, .raw = asks_for_websocket(request)};
  const Network* relay = way_to(matcher, destination, network).relayed ? &network : nullptr;
  if (auto secrets = secrets_known_to(matcher, target.to, connection->tenant->identity.grants, relay);
      !secrets.empty()) {
    forwarding.masking = std::make_unique<Masking>(std::move(secrets), request);
  }
  std::string start = outgoing_request(request, target, forwarding.credentials, relay,
                                       forwarding.masking ? forwarding.masking->request_fields() : Overrides());
  {
    const std::string content = held.memory ? std::exchange(held.bytes, {}) : take_content(connection->client, request);
    append_content(start, content, request.framing == Message::Framing::chunked, request.done());
  }

  const bool reused = co_await dial(connection, destination, true);
  co_await connection->record_allowed(exchange);
  if (!request.done()) {
    // The server may answer while the body is still going, and may not read on until its answer is taken.
    co_await connection->invite_body(&request);
    co_await connection->shared.io.together(forwarding.send_rest(std::move(start)), forwarding.receive(), [connection] {
      connection->upstream->close();
      connection->linger();
    });
    co_return;
  }
  forwarding.sent = true;
  // A server can close a kept connection just as a request is sent on it.
  for (bool may_retry = reused && can_be_repeated(request.method) && start.size() <= max_repeated_request;;
       may_retry = false) {
    try {
      co_await connection->upstream->write(start);
      if (!may_retry) {
        // The answer may be a long stream, which must not keep the room of the request.
        std::string().swap(start);
        held = HeldBody();
      }
      co_await forwarding.receive();
      co_return;
    } catch (const Error&) {
      if (!may_retry || forwarding.response || !connection->upstream->is_open()) throw;
    }
    co_await dial(connection, destination, false);
  }
}

}  // namespace sandmoat::egress
