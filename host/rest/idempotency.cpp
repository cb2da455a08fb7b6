#include "host/rest/idempotency.hpp"

#include <sandmoat/digest.hpp>
#include <sandmoat/random.hpp>
#include <sandmoat/time.hpp>

#include "host/install/install.hpp"
#include "host/pki/cipher.hpp"

namespace sandmoat::host {
namespace {

constexpr std::size_t max_receipts_in_memory = 4096;

Error cancelled() { return {code::unavailable, "the request was cancelled"}; }

void require_same_request(const std::string& first, const std::string& fingerprint) {
  if (first != fingerprint) {
    throw Error(code::idempotency_mismatch, "this Idempotency-Key was used for a different request");
  }
}

// Idempotency keys are each project's own. It is empty for the making of a project.
std::string project_of(const Route& route, const Call& call) {
  if (call.params.contains("project")) return call.params.at("project");
  if (route.traits.access == Access::admin_key) return "";
  if (call.run_handle) return call.run().project();
  std::string project = call.project_in(route.traits.streams_body ? call.query_fields() : parse_json(call.body_text));
  call.caller.require_to_work_in(project);
  return project;
}

// A failure after the call has done something is its answer, so that a retry does not do that again.
Task<Response> with_midway_failures(Task<Response> call) {
  try {
    co_return co_await call;
  } catch (const FailedMidway& error) {
    co_return problem_response(error);
  }
}

}  // namespace

Task<Response> Idempotency::once(const Route* route, const Call* call, Perform perform) {
  Attempt attempt;
  attempt.route = route;
  attempt.call = call;
  attempt.perform = std::move(perform);
  attempt.key = call->header("idempotency-key");
  if (attempt.key.empty() || attempt.key.size() > 255) {
    throw Error(code::invalid, "an Idempotency-Key must be 1 to 255 bytes long");
  }
  attempt.project = route->traits.urgent ? call->share : project_of(*route, *call);
  const std::string scope = route->traits.urgent ? call->run().id() : parts_.receipts.scope_of(attempt.project);
  attempt.id = sha256_hex(scope + "/" + attempt.key);
  // It is salted with the key, which is not stored, since a body may hold secrets.
  attempt.fingerprint = sha256_hex(attempt.key + call->request.target + "\n" + call->body_text);

  const std::function<bool()> take_off = [this, &attempt] {
    const std::scoped_lock lock(mutex_);
    return in_flight_.insert(attempt.id).second;
  };
  const bool flying = co_await landed_.wait_until(take_off, forever, call->request.stop);
  if (!flying) throw cancelled();
  const ScopeGuard flight([this, &attempt] {
    const std::scoped_lock lock(mutex_);
    in_flight_.erase(attempt.id);
    landed_.notify_all();
  });
  if (route->traits.urgent) co_return co_await once_in_memory(&attempt);
  co_return co_await once_in_store(&attempt);
}

Task<Response> Idempotency::once_in_store(const Attempt* attempt) {
  const Receipts& receipts = parts_.receipts;
  while (!attempt->call->request.stop.stop_requested()) {
    const Time now = system_now();
    std::optional<Receipt> found = receipts.find(attempt->id);
    Json state = Json::object();
    state["fingerprint"] = attempt->fingerprint;
    state["run"] = random_name("run-");
    if (found && now < found->expires_at) {
      state = Json::parse(found->document);
      require_same_request(state.at("fingerprint"), attempt->fingerprint);
      if (state.contains("status")) {
        StoredAnswer answer = stored_answer(*attempt, *found, state);
        found.reset();
        co_return co_await repeat(attempt, std::move(answer));
      }
      if (receipts.is_another_living_host(state.at("host"))) {
        co_await sleep_for(std::chrono::milliseconds(50), attempt->call->request.stop);
        continue;
      }
      if (!attempt->route->traits.creates_run) {
        throw Error(code::conflict,
                    "the first request with this Idempotency-Key was cut off, and may have taken effect");
      }
    }
    state["host"] = receipts.this_host();
    Receipt pending;
    pending.id = attempt->id;
    pending.project = attempt->project;
    pending.document = to_text(state);
    pending.expires_at = now + lifetime;
    if (receipts.swap(pending, found ? found->document : "")) {
      co_return co_await carry_out(attempt, std::move(pending), std::move(state));
    }
  }
  throw cancelled();
}

Task<Response> Idempotency::carry_out(const Attempt* attempt, Receipt pending, Json state) {
  Response response;
  try {
    const std::string new_run = state.at("run");
    response = co_await with_midway_failures(attempt->perform(new_run));
  } catch (const Error& error) {
    // A refusal did nothing, so the key may be used again. After a failure nobody knows, and the receipt stays open.
    if (problem_response(error).status < 500 || dynamic_cast<const core::RefusedWhileDraining*>(&error) != nullptr) {
      static_cast<void>(parts_.receipts.swap({.id = pending.id}, pending.document));
    }
    throw;
  }
  StoredAnswer answer = capture_answer(response);
  if (const auto failure = core::error_from([&] { store_answer(*attempt, pending, std::move(state), answer); })) {
    parts_.operations.log(LogLevel::warning, std::string("an answer cannot be repeated: ") + failure->what());
  }
  if (!response.body) co_return response;
  response.body.reset();
  auto memory = parts_.claim_memory(attempt->call->share);
  co_await memory->grow_to(answer.body.size(), attempt->call->request.stop);
  co_return response_from(*attempt->call, std::move(answer), std::move(memory));
}

void Idempotency::store_answer(const Attempt& attempt, const Receipt& pending, Json state, const StoredAnswer& answer) {
  std::string without_secret;
  if (const char* secret = attempt.route->traits.secret) {
    Json body = Json::parse(answer.body);
    body[secret] = nullptr;
    without_secret = to_text(body) + "\n";
    const std::scoped_lock lock(mutex_);
    std::erase_if(secret_bodies_, [](const auto& kept) { return kept.second.first <= system_now(); });
    secret_bodies_[pending.id] = {pending.expires_at, answer.body};
  }
  state.update({{"status", answer.status}, {"headers", answer.headers}, {"compressed", answer.compressed}});
  Receipt done = pending;
  done.document = to_text(state);
  done.answer = load_module<CipherModule>().encrypt(attempt.key, without_secret.empty() ? answer.body : without_secret);
  static_cast<void>(parts_.receipts.swap(done, pending.document));
}

StoredAnswer Idempotency::stored_answer(const Attempt& attempt, const Receipt& receipt, const Json& state) {
  StoredAnswer answer;
  answer.status = state.at("status");
  answer.headers = state.at("headers").get<Headers>();
  answer.compressed = state.value("compressed", false);
  if (const std::scoped_lock lock(mutex_); secret_bodies_.contains(receipt.id)) {
    const auto& [expires_at, body] = secret_bodies_.at(receipt.id);
    if (expires_at == receipt.expires_at) answer.body = body;
  }
  if (!answer.body.empty()) return answer;
  if (state.contains("body")) {
    answer.body = state.at("body");  // This is where format 1 of the store has it.
    return answer;
  }
  if (receipt.answer.empty()) {
    throw Error(code::conflict,
                "the first request with this Idempotency-Key was carried out, but its answer has made room for the "
                "project's later ones");
  }
  auto body = load_module<CipherModule>().decrypt(attempt.key, receipt.answer);
  if (!body) throw Error(code::internal, "the stored answer for this Idempotency-Key is damaged");
  answer.body = std::move(*body);
  return answer;
}

Task<Response> Idempotency::once_in_memory(const Attempt* attempt) {
  std::optional<Remembered> earlier;
  {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(in_memory_, attempt->id, &Remembered::id);
    if (found != in_memory_.end()) earlier = *found;
  }
  if (earlier) {
    require_same_request(earlier->fingerprint, attempt->fingerprint);
    co_return co_await repeat(attempt, std::move(earlier->answer));
  }
  const std::string no_run;
  Response response = co_await with_midway_failures(attempt->perform(no_run));
  Remembered first{attempt->id, attempt->fingerprint, capture_answer(response)};
  const std::scoped_lock lock(mutex_);
  if (in_memory_.size() == max_receipts_in_memory) in_memory_.pop_front();
  in_memory_.push_back(std::move(first));
  co_return response;
}

Task<Response> Idempotency::repeat(const Attempt* attempt, StoredAnswer answer) {
  answer.headers["idempotent-replayed"] = "true";
  auto memory = parts_.claim_memory(attempt->call->share);
  co_await memory->grow_to(answer.body.size(), attempt->call->request.stop);
  co_return response_from(*attempt->call, std::move(answer), std::move(memory));
}

}  // namespace sandmoat::host
