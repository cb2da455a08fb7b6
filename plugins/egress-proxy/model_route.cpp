// A call to a model: within the budget, with the real key, and counted whatever becomes of the client.
#include "held_body.hpp"
#include "judge/masking.hpp"
#include "judge/meter.hpp"
#include "judge/model_request.hpp"
#include "judge/reasons.hpp"

namespace sandmoat::egress {
namespace {

constexpr std::size_t max_body = 32 * MiB;
constexpr std::size_t max_error = 1 * MiB;
// A client that stops reading is dropped after this long. Otherwise the provider would time out before it had sent the
// token counts, which come last.
constexpr std::chrono::seconds stall_limit{30};
constexpr Duration retry_interval{50};
// A provider that hangs up this soon, with no answer, has done no work.
constexpr std::chrono::seconds free_failure{1};

Error body_too_large() { return {code::too_large, "a request to a model can have at most 32MiB"}; }

class CallInProgress : public Interface {
 public:
  CallInProgress(Connection& connection, Exchange& exchange, const Model& model)
      : connection_(connection),
        exchange_(exchange),
        tenant_(*connection.tenant),
        caller_(tenant_.identity),
        model_(model),
        call_(find_call(model, exchange.request.method, exchange.target)) {}
  ~CallInProgress() override { unreserve(); }

  Task<> run() {
    const auto place = co_await tenant_.model_calls.acquire();
    std::exception_ptr failure;
    try {
      Reply reply;
      co_await ask(&reply);
      co_await pass_on(&reply);
    } catch (const Error&) {
      failure = std::current_exception();
    }
    co_await settle();
    if (failure) std::rethrow_exception(failure);
  }

 private:
  struct Reply {
    std::unique_ptr<Message> response;
    bool is_streamed = false;  // Its body is still to be read.
    std::string error;         // Otherwise, its body.

    [[nodiscard]] bool succeeded() const { return response->status / 100 == 2; }
    [[nodiscard]] bool rejects_stream_options() const {
      return (response->status == 400 || response->status == 422) &&
             (error.find("stream_options") != std::string::npos || error.find("include_usage") != std::string::npos);
    }
  };

  Task<ModelRequest> prepare(HeldBody* held) {
    const bool complete = co_await hold_body(&connection_, &exchange_, max_body, held);
    if (!complete) throw body_too_large();
    const std::string body = std::exchange(held->bytes, {});
    ModelRequest prepared;
    if (call_.kind != ModelCall::Kind::listing) {
      co_await tenant_.compute([&] { prepared = prepare_model_request(model_, call_.kind, body); });
    }
    if (is_inspected(connection_.shared.matcher(), caller_.grants.inspected, call_.endpoint.to)) {
      exchange_.decision.to = call_.endpoint.to;
      Target shown = call_.endpoint;
      shown.kind = Target::Kind::gateway;
      shown.query.clear();  // The operator may have put a key there.
      co_await ask_policies(&connection_, &exchange_.request, shown, prepared.body);
    }
    co_return prepared;
  }

  // It polls, because the calls that it waits for may belong to another run, on another thread.
  Task<> reserve(std::int64_t tokens) {
    const auto first_in_line = co_await tenant_.budget_queue.acquire();

    while (true) {
      connection_.client.require_open();
      co_await tenant_.use_store(
          [&] { reserved_ = connection_.shared.setup.gatekeeper.reserve(caller_, tokens) ? tokens : 0; });
      if (reserved_ > 0) co_return;
      co_await connection_.shared.io.sleep(retry_interval);
    }
  }

  void unreserve() {
    if (reserved_ > 0) connection_.shared.setup.gatekeeper.release(caller_, std::exchange(reserved_, 0));
  }

  // The body is kept only for as long as it may have to be sent again.
  Task<> ask(Reply* reply) {
    auto held = std::make_unique<HeldBody>();
    ModelRequest prepared = co_await prepare(held.get());
    if (!call_.is_free()) co_await reserve(prepared.most_tokens);
    co_await send(&prepared);
    if (prepared.only_asks_for_usage) {
      co_await receive(reply);
      if (!reply->rejects_stream_options()) co_return;
      connection_.upstream.reset();
      Model plain = model_;
      plain.stream_options = false;
      co_await tenant_.compute([&] { prepared = prepare_model_request(plain, call_.kind, prepared.body); });
      co_await send(&prepared);
    }
    std::string().swap(prepared.body);
    held.reset();
    co_await receive(reply);
  }

  Task<> send(const ModelRequest* prepared) {
    const Network& network = connection_.shared.setup.network;
    const Matcher& matcher = connection_.shared.matcher();
    const Destination destination{.to = call_.endpoint.to, .tls = call_.endpoint.tls, .trusted = true};
    const Network* relay = way_to(matcher, destination, network).relayed ? &network : nullptr;
    exchange_.decision.to = destination.to;
    secrets_ = model_.secrets;
    secrets_.push_back(model_.key);
    secrets_ = secrets_known_to(matcher, destination.to, caller_.grants, relay, secrets_);
    co_await dial(&connection_, destination, true);
    connection_.upstream->send_keepalives();
    co_await connection_.record_allowed(&exchange_);
    const std::string head = outgoing_model_head(model_, call_, exchange_.request, prepared->body.size(), relay);
    try {
      co_await connection_.upstream->write(head);
      co_await connection_.upstream->write(prepared->body);
    } catch (const Error&) {
      co_return;  // It may have refused the request without reading it all, and then its answer says why.
    }
    if (!call_.is_free()) start_meter(*prepared);
  }

  void start_meter(const ModelRequest& prepared) {
    sent_at_ = connection_.shared.now();
    connection_.metering = true;
    meter_ =
        std::make_unique<Meter>(prepared.body.size(), prepared.hide_usage, call_.kind != ModelCall::Kind::embedding);
  }

  Task<> receive(Reply* reply) {
    try {
      reply->response = co_await read_response(&connection_, call_.method());
    } catch (const Error&) {
      if (connection_.upstream->is_open() && connection_.shared.now() < sent_at_ + free_failure) meter_.reset();
      throw;
    }
    Message* response = reply->response.get();
    if (!reply->succeeded()) meter_.reset();  // Providers do not charge for an error.
    if (response->status == 101 ||
        (response->count("content-encoding") > 0 && !response->lists("content-encoding", "identity"))) {
      throw Error(reason::bad_gateway, "the provider's answer is in a form that was not asked for");
    }
    reply->error.clear();
    reply->is_streamed = meter_ || (reply->succeeded() && call_.is_free());
    if (reply->is_streamed) co_return;
    const bool complete = co_await read_body(connection_.upstream.get(), response, max_error, &reply->error);
    if (!complete) throw Error(reason::bad_gateway, "the provider's error has over 1MiB");
  }

  Task<> pass_on(Reply* reply) {
    Message* response = reply->response.get();
    const Mask mask(secrets_);
    std::string out = incoming_model_head(*response, mask);
    if (reply->is_streamed) {
      Connection::finish_head(out, exchange_, std::nullopt);
      co_await stream(response, std::move(out));
    } else {
      Answer error;
      error.head = std::move(out);
      error.body = mask.redacted(reply->error);  // Some servers quote the key in their complaint about it.
      co_await connection_.answer(&exchange_, std::move(error));
    }
    release_upstream(connection_, *response);
  }

  Task<> stream(Message* response, std::string out) {
    Mask mask(secrets_, Mask::shortest_in_content);
    while (true) {
      std::string content = take_content(*connection_.upstream, *response);
      if (meter_) content = meter_->feed(content, response->done());
      mask.overwrite(content, response->done());
      append_content(out, content, exchange_.chunked, response->done());
      // The tokens are counted before the client can know that the answer is over.
      if ((meter_ && meter_->finished()) || response->done()) co_await settle();
      if (connection_.client.is_open()) co_await show(std::exchange(out, {}));
      out.clear();
      if (response->done()) co_return;
      co_await await_content(connection_.upstream.get(), response);
    }
  }

  Task<> show(std::string bytes) {
    connection_.limit_client(stall_limit);
    try {
      co_await connection_.client.write(bytes);
    } catch (const Error&) {
      connection_.close();
    }
    connection_.limit_client(std::nullopt);
  }

  Task<> settle() {
    if (meter_ && !std::exchange(settled_, true)) {
      Spending spending = meter_->spending();
      spending.model = model_.name;
      co_await tenant_.use_store([&] { connection_.shared.setup.gatekeeper.spend(caller_, spending); });
    }
    connection_.metering = false;
    unreserve();
  }

  Connection& connection_;
  Exchange& exchange_;
  Tenant& tenant_;
  const Identity caller_;
  const Model& model_;
  ModelCall call_;
  std::vector<std::string> secrets_;  // Those that the provider could repeat.
  std::int64_t reserved_ = 0;
  std::unique_ptr<Meter> meter_;  // Null until the provider has the whole request.
  bool settled_ = false;
  Time sent_at_;
};

}  // namespace

Task<> call_model(Connection* connection, Exchange* exchange) {
  exchange->model = std::make_unique<Model>(find_model(connection->tenant->identity.grants, exchange->target.path));
  exchange->decision.model = exchange->model->name;
  CallInProgress call(*connection, *exchange, *exchange->model);
  co_await call.run();
}

}  // namespace sandmoat::egress
