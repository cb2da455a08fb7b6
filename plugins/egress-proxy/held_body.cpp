#include "held_body.hpp"

#include "judge/service.hpp"

namespace sandmoat::egress {
namespace {

constexpr std::size_t small_body = 1 * MiB;  // A run holds only one larger body at a time.
// The time to send a body for which memory is reserved. Other projects may be waiting for that memory.
constexpr std::chrono::seconds upload_limit{60};
constexpr Duration memory_poll{50};

// It polls, because the requests that it waits for may belong to another run, on another thread.
Task<ScopeGuard> reserve_memory(Connection* connection, FairShare* share, std::size_t bytes) {
  while (true) {
    connection->client.require_open();
    if (auto memory = share->try_take(connection->tenant->identity.project, static_cast<std::int64_t>(bytes))) {
      co_return std::move(*memory);
    }
    co_await connection->shared.io.sleep(memory_poll);
  }
}

Task<bool> read_upload(Connection* connection, Message* request, std::size_t limit, std::string* body) {
  connection->limit_client(upload_limit);
  const ScopeGuard unlimit([connection] { connection->limit_client(std::nullopt); });
  if (body->empty()) co_await connection->invite_body(request);
  co_return co_await read_body(&connection->client, request, limit, body);
}

}  // namespace

Task<bool> read_body(Channel* channel, Message* message, std::size_t limit, std::string* body) {
  while (true) {
    *body += take_content(*channel, *message);
    if (body->size() > limit) co_return false;
    if (message->done()) co_return true;
    co_await await_content(channel, message);
  }
}

// A body of unknown length counts as small until it has outgrown that. A request that has room for a large body never
// waits for more, so requests cannot deadlock.
Task<bool> hold_body(Connection* connection, Exchange* exchange, std::size_t limit, HeldBody* held) {
  Message* request = &exchange->request;
  const bool chunked = request->framing == Message::Framing::chunked;
  const std::size_t largest = chunked ? limit : request->length;
  if (largest > limit) co_return false;
  Resources& resources = connection->shared.resources;
  if (chunked || largest <= small_body) {
    const std::size_t size = std::min(largest, small_body);
    held->memory.emplace(co_await reserve_memory(connection, &resources.small_bodies, size));
    const bool complete = co_await read_upload(connection, request, size, &held->bytes);
    if (complete || largest <= small_body) co_return complete;
  }
  held->large_body = co_await connection->tenant->large_body.acquire();
  held->memory.emplace(co_await reserve_memory(connection, &resources.large_bodies, largest));
  co_return co_await read_upload(connection, request, limit, &held->bytes);
}

Task<> ask_policies(Connection* connection, const Message* request, Target target, std::string_view body) {
  const auto permit = co_await connection->tenant->inspections.acquire();
  connection->client.require_open();
  const Identity caller = connection->tenant->identity;
  const OutgoingRequest outgoing = inspected_request(*request, target, body);
  Shared& shared = connection->shared;
  std::optional<std::string> refusal = "the gateway could not ask the policies; the server's log says why";
  co_await shared.io.offload(&shared.resources.policy_pool, caller.project, [&] {
    try {
      refusal = shared.setup.gatekeeper.inspect(caller, outgoing, connection->closed.get_token());
    } catch (const std::exception& error) {
      shared.setup.host.log(LogLevel::warning, "the gateway, for " + caller.run + ": " + error.what());
    }
  });
  connection->client.require_open();
  if (refusal) throw Error(refused_by_policy, *refusal);
}

Error too_large_to_inspect(const HostPort& to, std::int64_t limit) {
  return {code::too_large, "a policy reads the requests to " + to.text() + ", so a body can have at most " +
                               std::to_string(limit) + " bytes"};
}

}  // namespace sandmoat::egress
