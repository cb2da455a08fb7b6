#include "host/rest/api.hpp"

#include <sandmoat/digest.hpp>
#include <sandmoat/scope_guard.hpp>
#include <sandmoat/streams.hpp>

#include "host/input/text.hpp"
#include "host/net/http.hpp"
#include "host/rest/call.hpp"
#include "host/rest/peers.hpp"

namespace sandmoat::host {
namespace {

constexpr int max_waiting = HttpModule::max_connections * 3 / 4;
constexpr std::size_t max_query_parameters = 100;
constexpr std::chrono::milliseconds noticeable_wait{20};

const std::vector<Route>& routes() {
  static const std::vector<Route> all = [] {
    std::vector<Route> joined;
    for (const auto& group : {run_routes(), process_routes(), file_routes(), port_routes(), turn_routes(),
                              event_routes(), project_routes(), drive_routes(), operation_routes(), console_routes()}) {
      joined.insert(joined.end(), group.begin(), group.end());
    }
    return joined;
  }();
  return all;
}

bool is_open(std::string_view path) {
  return path == "/healthz" || path == "/readyz" || path == "/openapi.json" || path == "/" ||
         path.starts_with("/console/");
}

std::optional<std::map<std::string, std::string>> match(std::string_view pattern, std::string_view path) {
  std::map<std::string, std::string> params;
  while (true) {
    const std::string_view literal = pattern.substr(0, pattern.find('{'));
    if (!path.starts_with(literal)) return std::nullopt;
    path.remove_prefix(literal.size());
    pattern.remove_prefix(literal.size());
    if (pattern.empty()) return path.empty() ? std::optional(params) : std::nullopt;

    const std::string name(pattern.substr(1, pattern.find('}') - 1));
    const std::string_view value = name == "path" ? path : path.substr(0, path.find('/'));
    if (value.empty() && name != "path") return std::nullopt;
    params[name] = percent_decode(value);
    path.remove_prefix(value.size());
    pattern.remove_prefix(name.size() + 2);
  }
}

std::multimap<std::string, std::string> parse_query(std::string text, const Route& route) {
  std::multimap<std::string, std::string> query;
  std::ranges::replace(text, '+', ' ');
  for (const std::string& pair : split(text, '&')) {
    if (pair.empty()) continue;
    const std::size_t equals = pair.find('=');
    const std::string name = percent_decode(pair.substr(0, equals));
    if (std::ranges::find(route.query, name) == route.query.end()) {
      const std::string hint = route.query.empty() ? "" : "; the nearest is `" + nearest(name, route.query) + "`";
      throw Error(code::invalid, quote(name) + " is not a parameter of this route" + hint);
    }
    if (query.size() == max_query_parameters) throw Error(code::too_large, "the URL has more than 100 parameters");
    query.emplace(name, equals == std::string::npos ? "" : percent_decode(pair.substr(equals + 1)));
  }
  return query;
}

// A stream, in either direction, does not outlast its caller's key.
class KeyChecked : public Stream {
 public:
  KeyChecked(Reader* bytes, std::function<void()> check_key) : bytes_(bytes), check_key_(std::move(check_key)) {}

  std::size_t read(std::span<char> buffer) override {
    const std::size_t size = bytes_->read(buffer);
    check();
    return size;
  }
  // For a connection alone.
  void write(std::string_view bytes) override {
    check();
    dynamic_cast<Stream&>(*bytes_).write(bytes);
  }
  void close_write() override { dynamic_cast<Stream&>(*bytes_).close_write(); }

 private:
  void check() {
    const Time now = system_now();
    if (now < next_check_.load()) return;
    check_key_();
    next_check_ = now + std::chrono::seconds(1);
  }

  Reader* bytes_;
  std::function<void()> check_key_;
  std::atomic<Time> next_check_{system_now() + std::chrono::seconds(1)};
};

// Counts a request as waiting until the last byte of its answer has gone.
class Waiting : public Stream {
 public:
  explicit Waiting(std::atomic<int>& count) : count_(count) {
    if (++count_ <= max_waiting) return;
    --count_;
    throw Error(code::limit_reached, "the server has " + std::to_string(max_waiting) + " streams and waiting requests");
  }
  ~Waiting() override { --count_; }

  std::size_t read(std::span<char> buffer) override { return checked_->read(buffer); }
  void write(std::string_view bytes) override { checked_->write(bytes); }
  void close_write() override { checked_->close_write(); }
  void carry(std::unique_ptr<Reader> body, ScopeGuard in_use, std::function<void()> check_key) {
    body_ = std::move(body);
    checked_ = std::make_unique<KeyChecked>(body_.get(), std::move(check_key));
    in_use_ = std::move(in_use);
  }

 private:
  std::atomic<int>& count_;
  std::unique_ptr<Reader> body_;
  std::unique_ptr<Stream> checked_;
  ScopeGuard in_use_;
};

// The one place where a project's key is kept to its project. What is another's looks like what does not exist.
void authorize(const Route& route, const Call& call) {
  if (call.caller.is_admin()) return;
  if (route.kind == Route::admin) throw Error(code::forbidden, "this call needs an admin key");
  if (call.params.contains("run") && !call.engine.projects().owns_run(call.caller.project, call.run_id())) {
    throw core::no_such_run(call.run_id());
  }
  if (const auto project = call.params.find("project");
      project != call.params.end() && !call.caller.sees(project->second)) {
    throw Error(code::not_found, "there is no project '" + project->second + "'");
  }
}

std::string project_of(const Route& route, const Call& call, const std::string& body) {
  if (call.params.contains("project")) return call.params.at("project");
  if (!call.caller.is_admin() || route.kind == Route::admin) return call.caller.project;
  return call.params.contains("run") ? call.run().project
                                     : parse_json(body)["project"].name().value_or(core::default_name);
}

// Idempotency keys are each project's own, and do not pass to a later project of the same name.
std::string scope_of(const Route& route, const Call& call, const std::string& body) {
  if (route.kind == Route::urgent) return call.run_id();
  return call.engine.projects().unique_name(project_of(route, call, body));
}

// A call that broke because its run ended says why the run did.
HttpResponse invoke(const Route& route, const Call& call) {
  try {
    return route.handler(call);
  } catch (const Error& error) {
    if (!call.params.contains("run") || (error.code() != code::run_ended && error.code() != code::sandbox_failed)) {
      throw;
    }
    if (const auto here = call.engine.runs().find_driven(call.run_id()); here && here->ending)
      throw core::cannot_work(*here);
    // Kubernetes takes seconds to say that a sandbox has stopped, and why.
    for (int tries = call.engine.policy()->remote ? 50 : 0;;
         std::this_thread::sleep_for(std::chrono::milliseconds(100))) {
      if (const core::Run run = call.run(); run.ending) throw core::cannot_work(run);
      if (tries-- == 0) throw;
    }
  }
}

}  // namespace

void Api::set_admin_keys(const std::vector<std::string>& keys) {
  const std::scoped_lock lock(mutex_);
  admin_hashes_.clear();
  for (const auto& key : keys) admin_hashes_.insert(sha256_hex(key));
}

Caller Api::authenticate(const HttpRequest& request) {
  const auto header = request.headers.find("authorization");
  constexpr std::string_view scheme = "bearer ";
  if (header == request.headers.end() || lower(header->second.substr(0, scheme.size())) != scheme) {
    throw Error(code::unauthorized, "this call needs the header `Authorization: Bearer KEY`");
  }
  const std::string key(trim(std::string_view(header->second).substr(scheme.size())));
  {
    const std::scoped_lock lock(mutex_);
    if (admin_hashes_.contains(sha256_hex(key))) return {"admin"};
  }
  const auto known = engine_.projects().authenticate(key);
  if (!known) throw Error(code::unauthorized, "the server does not know this key, or it has expired");
  return {known->id, known->project};
}

HttpResponse Api::perform(const Route& route, Call& call, bool passed_on) {
  if (has_peers_ && call.params.contains("run") && route.served_by != Route::any_host) {
    if (auto answer = reach_driver(call, route.served_by == Route::driver, !passed_on)) return std::move(*answer);
  }
  if (route.method != "POST" || !call.request.headers.contains("idempotency-key")) return invoke(route, call);
  const std::string key = call.header("idempotency-key");
  if (key.empty() || key.size() > 255) throw Error(code::invalid, "an Idempotency-Key must be 1 to 255 bytes long");
  const std::string body = call.raw_body();
  const Idempotency::Request once{scope_of(route, call, body),
                                  key,
                                  call.request.target + "\n" + body,
                                  route.pattern == "/v1/runs",
                                  call.request.stop,
                                  route.kind == Route::urgent};
  return idempotency_.once(once, [&](const std::string& run) {
    StringReader reader(body);
    HttpRequest request = call.request;
    request.body = &reader;
    const Call first{call.engine, request, call.caller, call.params, call.query, run};
    try {
      return invoke(route, first);
    } catch (const Error& error) {
      if (!first.took_effect) throw;
      return problem_response(error);
    }
  });
}

HttpResponse Api::handle(const HttpRequest& request) { return answer(request, nullptr, false); }
HttpResponse Api::handle_from_peer(const HttpRequest& request) { return answer(request, nullptr, true); }
HttpResponse Api::handle_as(const Caller& caller, const HttpRequest& request) {
  return answer(request, &caller, false);
}

HttpResponse Api::answer(const HttpRequest& request, const Caller* known, bool passed_on) {
  const Route* route = nullptr;
  const auto name = [&] {
    return route == nullptr ? "none" : std::string(route->method) + " " + std::string(route->pattern);
  };
  HttpResponse response;
  try {
    response = dispatch(request, known, passed_on, route);
  } catch (const Error& error) {
    response = problem_response(error);
  } catch (const std::exception& error) {
    engine_.telemetry().log(LogLevel::error, name() + ": " + error.what());
    response = problem_response({code::internal, std::string("an unexpected failure: ") + error.what()});
  } catch (...) {
    response = problem_response(core::unknown_exception());
  }
  // A browser must never take a sandbox's bytes for a page of this origin.
  response.headers["x-content-type-options"] = "nosniff";
  if (route == nullptr || route->kind != Route::page || response.status != 200) {
    response.headers["content-security-policy"] = "default-src 'none'; sandbox";
  }
  response.headers["cache-control"] = "no-store";
  if (known == nullptr && !passed_on) {
    engine_.telemetry().count("api_requests", {{"route", name()}, {"status", std::to_string(response.status)}});
    engine_.telemetry().log(LogLevel::debug, "request", {{"route", name()}, {"status", response.status}});
  }
  return response;
}

HttpResponse Api::dispatch(const HttpRequest& request, const Caller* known, bool passed_on, const Route*& matched) {
  const std::size_t mark = request.target.find('?');
  const std::string path = request.target.substr(0, mark);
  const auto check_key = [this, keyless = known != nullptr || is_open(path),
                          shown = HttpRequest{.headers = request.headers}] {
    if (!keyless) authenticate(shown);
  };
  KeyChecked upload(request.body, check_key);
  HttpRequest checked = request;
  if (request.body != nullptr) checked.body = &upload;
  Call call{.engine = engine_, .request = checked};
  if (!is_open(path)) call.caller = known != nullptr ? *known : authenticate(request);

  std::vector<std::string> allowed;
  for (const Route& route : routes()) {
    auto params = match(route.pattern, path);
    if (!params) continue;
    allowed.emplace_back(route.method);
    if (route.method != (request.method == "HEAD" ? "GET" : request.method)) continue;
    matched = &route;
    call.params = std::move(*params);
    if (mark != std::string::npos) call.query = parse_query(request.target.substr(mark + 1), route);
    authorize(route, call);
    if (route.kind != Route::waits) return perform(route, call, passed_on);

    auto waiting = std::make_unique<Waiting>(waiting_);
    const auto began = std::chrono::steady_clock::now();
    HttpResponse response = perform(route, call, passed_on);
    // The key may have been revoked, or have expired, while the call waited.
    if (std::chrono::steady_clock::now() - began > noticeable_wait) check_key();
    if (response.body) {
      waiting->carry(std::move(response.body), std::move(call.in_use), check_key);
      response.body = std::move(waiting);
    }
    return response;
  }
  if (allowed.empty()) throw Error(code::not_found, "there is no route " + quote(path) + "; see /openapi.json");
  HttpResponse response = problem_response({code::method_not_allowed, "this route takes " + join(allowed, ", ")});
  response.headers["allow"] = join(allowed, ", ");
  return response;
}

}  // namespace sandmoat::host
