// A request to a service. Services block, so each call runs on a worker thread, which hands every read and write back
// to the event loop.
#include <future>

#include <boost/asio/post.hpp>

#include "connection.hpp"
#include "judge/reasons.hpp"
#include "judge/service.hpp"

namespace sandmoat::egress {
namespace {

constexpr std::size_t max_action = 1024;

// Both ends of one call. Its public methods are for the service's thread, and the coroutines run on the loop.
class Serving : public Reader {
 public:
  Serving(Connection& connection, Exchange& exchange) : connection_(connection), exchange_(exchange) {}

  void run(const Identity& caller, HttpRequest request) {
    if (!exchange_.request.done()) request.body = this;
    const HttpResponse response = connection_.shared.setup.gatekeeper.serve(
        caller, request, [this](const std::string& action, const std::string& refusal) {
          on_loop([&] { return record(action.substr(0, max_action), refusal.substr(0, max_action)); });
        });
    on_loop([&] { return send_head(&response); });
    if (!has_body_) return;
    std::string buffer(Io::scratch_size, '\0');
    for (std::uint64_t sent = 0, size = 1; size > 0; sent += size) {
      size = response.body ? response.body->read(buffer) : 0;
      if (response.length && (size == 0 ? sent != *response.length : sent + size > *response.length)) {
        throw Error(code::unavailable, "the service's answer is not as long as it said");
      }
      std::string out;
      append_content(out, std::string_view(buffer).substr(0, size), exchange_.chunked, size == 0);
      if (!out.empty()) on_loop([&] { return connection_.client.write(out); });
    }
  }

  std::size_t read(std::span<char> buffer) override {
    if (offset_ == piece_.size()) on_loop([this] { return next_piece(); });
    const std::size_t size = piece_.copy(buffer.data(), buffer.size(), offset_);
    offset_ += size;
    return size;
  }

 private:
  void on_loop(const std::function<Task<>()>& start) {
    const auto done = std::make_shared<std::promise<std::exception_ptr>>();
    Io& io = connection_.shared.io;
    asio::post(io.context, [&io, &start, done] {
      io.spawn(start(), [done](const std::exception_ptr& failure) { done->set_value(failure); });
    });
    if (const std::exception_ptr failure = done->get_future().get()) std::rethrow_exception(failure);
  }

  Task<> next_piece() {
    if (!std::exchange(invited_, true)) co_await connection_.invite_body(&exchange_.request);
    offset_ = 0;
    while ((piece_ = take_content(connection_.client, exchange_.request)).empty() && !exchange_.request.done()) {
      co_await await_content(&connection_.client, &exchange_.request);
    }
  }

  Task<> record(std::string action, std::string refusal) {
    exchange_.decision.action = std::move(action);
    if (refusal.empty()) co_return co_await connection_.record_allowed(&exchange_);
    exchange_.recorded = true;
    exchange_.refusal_recorded = true;
    Decision decision = exchange_.decision;
    decision.allowed = false;
    decision.reason = code::not_granted;
    decision.detail = std::move(refusal);
    ++connection_.shared.results[code::not_granted];
    co_await connection_.tenant->record_after(decision);
  }

  Task<> send_head(const HttpResponse* response) {
    co_await connection_.record_allowed(&exchange_);
    std::string head = service_head(*response);
    has_body_ = response->status != 204 && response->status != 304;
    if (has_body_) {
      Connection::finish_head(head, exchange_, response->body ? response->length : response->length.value_or(0));
    } else {
      Connection::end_head(head, exchange_);
    }
    has_body_ = has_body_ && exchange_.request.method != "HEAD";
    co_await connection_.client.write(head);
  }

  Connection& connection_;
  Exchange& exchange_;
  std::string piece_;
  std::size_t offset_ = 0;
  bool invited_ = false;
  bool has_body_ = false;
};

}  // namespace

Task<> call_service(Connection* connection, Exchange* exchange) {
  const auto permit = co_await connection->tenant->service_calls.acquire();
  connection->client.require_open();

  const Identity caller = connection->tenant->identity;
  const HttpRequest request = service_request(exchange->request, exchange->target, connection->closed.get_token());
  Serving serving(*connection, *exchange);
  Shared& shared = connection->shared;
  co_await shared.io.offload(&shared.resources.service_pool, caller.project, [&] {
    // The run may have ended, or its client may have left, while this call waited for a thread.
    if (request.stop.stop_requested()) throw Error(reason::disconnected, "the connection was closed");
    serving.run(caller, request);
  });
}

}  // namespace sandmoat::egress
