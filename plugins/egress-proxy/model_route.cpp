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

class ModelCall : public Interface {
 public:
  ModelCall(Connection& connection, Exchange& exchange, const Model& model)
      : connection_(connection),
        exchange_(exchange),
        tenant_(*connection.tenant),
        caller_(tenant_.identity),
        model_(model),
        endpoint_(find_endpoint(model, exchange.request, exchange.target)) {}
  ~ModelCall() override { unreserve(); }

  Task<> run() {
    const auto place = co_await tenant_.model_calls.acquire();
    std::exception_ptr failure;
    try {
      co_await send();
      co_await receive();
    } catch (const Error&) {
      failure = std::current_exception();
    }
    co_await settle();
    if (failure) std::rethrow_exception(failure);
  }

 private:
  Task<ModelRequest> prepare(HeldBody* held) {
    const bool complete = co_await hold_body(&connection_, &exchange_, max_body, held);
    if (!complete) throw body_too_large();
    const std::string body = std::exchange(held->bytes, {});
    ModelRequest prepared;
    co_await tenant_.compute([&] { prepared = prepare_model_request(model_, endpoint_, body); });
    if (is_inspected(connection_.shared.matcher(), caller_.grants.inspected, endpoint_.to)) {
      exchange_.decision.to = endpoint_.to;
      Target shown = endpoint_;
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

  Task<> send() {
    const Message& request = exchange_.request;
    HeldBody held;
    const ModelRequest prepared = co_await prepare(&held);
    co_await reserve(prepared.most_tokens);

    const Network& network = connection_.shared.setup.network;
    const Destination destination{.to = endpoint_.to, .tls = endpoint_.tls, .trusted = true};
    exchange_.decision.to = endpoint_.to;
    co_await dial(&connection_, destination, true);
    co_await connection_.record_allowed(&exchange_);
    const Network* relay = way_to(connection_.shared.matcher(), destination, network).relayed ? &network : nullptr;
    secrets_ = secrets_known_to(connection_.shared.matcher(), endpoint_.to, caller_.grants, relay);
    secrets_.push_back(model_.key);
    const std::string head = outgoing_model_head(model_, endpoint_, request, prepared.body.size(), relay);
    try {
      co_await connection_.upstream->write(head);
      co_await connection_.upstream->write(prepared.body);
    } catch (const Error&) {
      co_return;  // It may have refused the request without reading it all, and then its answer says why.
    }
    sent_at_ = connection_.shared.now();
    connection_.metering = true;
    meter_ = std::make_unique<Meter>(prepared.body.size(), prepared.hide_usage);
  }

  Task<> receive() {
    std::unique_ptr<Message> response;
    try {
      response = co_await read_response(&connection_, "POST");
    } catch (const Error&) {
      if (connection_.upstream->is_open() && connection_.shared.now() < sent_at_ + free_failure) meter_.reset();
      throw;
    }
    Channel* upstream = connection_.upstream.get();
    if (response->status / 100 != 2) meter_.reset();  // Providers do not charge for an error.
    if (response->status == 101 ||
        (response->count("content-encoding") > 0 && !response->lists("content-encoding", "identity"))) {
      throw Error(reason::bad_gateway, "the provider's answer is in a form that was not asked for");
    }
    const Mask mask(secrets_);
    std::string out = incoming_model_head(*response, mask);
    if (!meter_) {
      Answer error;
      error.head = std::move(out);
      std::string body;
      const bool complete = co_await read_body(upstream, response.get(), max_error, &body);
      if (!complete) throw Error(reason::bad_gateway, "the provider's error has over 1MiB");
      error.body = mask.redacted(body);  // Some servers quote the key in their complaint about it.
      co_await connection_.answer(&exchange_, std::move(error));
    } else {
      Connection::finish_head(out, exchange_, std::nullopt);
      co_await stream(response.get(), std::move(out));
    }
    release_upstream(connection_, *response);
  }

  Task<> stream(Message* response, std::string out) {
    Mask mask(secrets_, Mask::shortest_in_content);
    while (true) {
      std::string content = take_content(*connection_.upstream, *response);
      content = meter_->feed(content, response->done());
      mask.overwrite(content, response->done());
      append_content(out, content, exchange_.chunked, response->done());
      // The tokens are counted before the client can know that the answer is over.
      if (meter_->finished() || response->done()) co_await settle();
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
  Target endpoint_;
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
  ModelCall call(*connection, *exchange, *exchange->model);
  co_await call.run();
}

}  // namespace sandmoat::egress
