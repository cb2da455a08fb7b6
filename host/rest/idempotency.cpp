#include "host/rest/idempotency.hpp"

#include <sandmoat/digest.hpp>
#include <sandmoat/random.hpp>
#include <sandmoat/scope_guard.hpp>
#include <sandmoat/streams.hpp>
#include <sandmoat/time.hpp>

#include "host/install/install.hpp"
#include "host/pki/cipher.hpp"
#include "host/rest/call.hpp"

namespace sandmoat::host {
namespace {

constexpr std::size_t max_receipts_in_memory = 4096;

void require_same_request(const Json& state, const std::string& fingerprint) {
  if (state.at("fingerprint") == fingerprint) return;
  throw Error(code::idempotency_mismatch, "this Idempotency-Key was used for a different request");
}

// Copies a response into a receipt's state, and leaves it fit to be sent.
void keep_answer(HttpResponse& response, Json& state) {
  std::string body;
  if (response.body) for_each_piece(*response.body, [&](std::string_view piece) { body += piece; });
  state.update({{"status", response.status}, {"headers", response.headers}, {"body", body}});
  if (response.body) response.body = std::make_unique<StringReader>(std::move(body));
}

std::string body_of(const Json& state, const std::string& key) {
  if (state.contains("body")) return state.at("body");
  auto body = load_module<CipherModule>().decrypt(key, state.at("encrypted_body").get_ref<const std::string&>());
  if (!body) throw Error(code::internal, "the stored answer for this Idempotency-Key is damaged");
  return std::move(*body);
}

}  // namespace

HttpResponse Idempotency::once(const Request& request, const std::function<HttpResponse(const std::string&)>& perform) {
  ProjectStore& store = engine_.store().projects();
  const std::string id = sha256_hex(request.scope + "/" + request.key);
  // Salted with the key, which is not stored, since a body may hold secrets.
  const std::string fingerprint = sha256_hex(request.key + request.fingerprint);
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
    if (request.stop.stop_requested()) throw Error(code::unavailable, "the request was cancelled");
    std::unique_lock lock(mutex_);
    if (!in_flight_.insert(id).second) continue;
    lock.unlock();
    const ScopeGuard flight([&] {
      const std::scoped_lock landed(mutex_);
      in_flight_.erase(id);
    });

    if (request.in_memory) return once_in_memory(request.key, id, fingerprint, [&] { return perform(""); });
    const Time now = system_now();
    const auto found = store.find_receipt(id);
    Json state{{"fingerprint", fingerprint}, {"run", random_name("run-")}};
    if (found && now < found->expires_at) {
      state = Json::parse(found->document);
      require_same_request(state, fingerprint);
      if (state.contains("status")) return repeat(request.key, *found);
      if (state.at("host") != engine_.id() && engine_.store().runs().is_alive(state.at("host"))) continue;
      if (!request.creates_run) {
        throw Error(code::conflict,
                    "the first request with this Idempotency-Key was cut off, and may have taken effect");
      }
    }
    state["host"] = engine_.id();
    const Receipt pending{id, to_text(state), now + lifetime};
    if (store.swap_receipt(pending, found ? found->document : "")) {
      return carry_out(request.key, pending, [&] { return perform(state.at("run")); });
    }
  }
}

HttpResponse Idempotency::carry_out(const std::string& key, const Receipt& pending,
                                    const std::function<HttpResponse()>& perform) {
  ProjectStore& store = engine_.store().projects();
  HttpResponse response;
  try {
    response = perform();
  } catch (const Error& error) {
    // A refusal did nothing, so the key may be used again. After a failure nobody knows, and the receipt stays open.
    if (problem_response(error).status < 500) {
      static_cast<void>(store.swap_receipt({.id = pending.id}, pending.document));
    }
    throw;
  }
  Json state = Json::parse(pending.document);
  keep_answer(response, state);
  if (Json answer = Json::parse(state.at("body").get_ref<const std::string&>(), nullptr, false);
      answer.contains("key")) {
    const std::string body = state.at("body");
    answer["key"] = nullptr;
    state["body"] = to_text(answer) + "\n";
    const std::scoped_lock lock(mutex_);
    std::erase_if(secret_bodies_, [](const auto& kept) { return kept.second.first <= system_now(); });
    secret_bodies_[pending.id] = {pending.expires_at, body};
  }
  try {
    state["encrypted_body"] = load_module<CipherModule>().encrypt(key, state.at("body").get_ref<const std::string&>());
    state.erase("body");
    static_cast<void>(store.swap_receipt({pending.id, to_text(state), pending.expires_at}, pending.document));
  } catch (const Error& error) {
    engine_.telemetry().log(LogLevel::warning, std::string("an answer cannot be repeated: ") + error.what());
  }
  return response;
}

HttpResponse Idempotency::once_in_memory(const std::string& key, const std::string& id, const std::string& fingerprint,
                                         const std::function<HttpResponse()>& perform) {
  std::unique_lock lock(mutex_);
  const auto found = std::ranges::find(in_memory_, id, &Receipt::id);
  const auto earlier = found == in_memory_.end() ? std::nullopt : std::optional(*found);
  lock.unlock();
  if (earlier) {
    require_same_request(Json::parse(earlier->document), fingerprint);
    return repeat(key, *earlier);
  }
  HttpResponse response = perform();
  Json state{{"fingerprint", fingerprint}};
  keep_answer(response, state);
  lock.lock();
  if (in_memory_.size() == max_receipts_in_memory) in_memory_.pop_front();
  in_memory_.push_back({.id = id, .document = to_text(state)});
  return response;
}

HttpResponse Idempotency::repeat(const std::string& key, const Receipt& receipt) {
  const Json state = Json::parse(receipt.document);
  std::string body = body_of(state, key);
  const std::scoped_lock lock(mutex_);
  if (const auto kept = secret_bodies_.find(receipt.id);
      kept != secret_bodies_.end() && kept->second.first == receipt.expires_at) {
    body = kept->second.second;
  }
  HttpResponse response = body.empty() ? HttpResponse() : text_response(std::move(body), "");
  response.status = state.at("status");
  response.headers = state.at("headers").get<Headers>();
  response.headers["idempotent-replayed"] = "true";
  return response;
}

}  // namespace sandmoat::host
