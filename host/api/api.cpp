#include "host/api/api.hpp"

#include "core/secrets.hpp"
#include "host/api/call.hpp"
#include "host/input/text.hpp"
#include "host/modules/http.hpp"

namespace sandmoat::host {
namespace {

constexpr int max_waiting = HttpModule::max_connections * 3 / 4;
constexpr std::size_t max_query_parameters = 100;

const std::vector<Route>& routes() {
  static const std::vector<Route> all = [] {
    std::vector<Route> joined;
    for (const auto& group :
         {run_routes(), process_routes(), file_routes(), turn_routes(), event_routes(), operation_routes()}) {
      joined.insert(joined.end(), group.begin(), group.end());
    }
    return joined;
  }();
  return all;
}

bool is_open(std::string_view path) { return path == "/healthz" || path == "/readyz" || path == "/openapi.json"; }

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

// Counts a request as waiting until the last byte of its answer has gone.
class Waiting : public Reader {
 public:
  explicit Waiting(std::atomic<int>& count) : count_(count) {
    if (++count_ <= max_waiting) return;
    --count_;
    throw Error(code::limit_reached, "the server has " + std::to_string(max_waiting) + " streams and waiting requests");
  }
  ~Waiting() override { --count_; }

  std::size_t read(std::span<char> buffer) override { return body_->read(buffer); }
  void carry(std::unique_ptr<Reader> body) { body_ = std::move(body); }

 private:
  std::atomic<int>& count_;
  std::unique_ptr<Reader> body_;
};

// A call that broke because its run ended says why the run did.
HttpResponse invoke(const Route& route, const Call& call) {
  try {
    return route.handler(call);
  } catch (const Error& error) {
    if (!call.params.contains("run") || (error.code() != code::run_ended && error.code() != code::sandbox_failed))
      throw;
    const core::Run run = call.run();
    if (run.ending) throw core::cannot_work(run);
    throw;
  }
}

}  // namespace

void Api::set_admin_keys(const std::vector<std::string>& keys) {
  const std::scoped_lock lock(mutex_);
  admin_hashes_.clear();
  for (const auto& key : keys) admin_hashes_.insert(core::sha256(key));
}

Caller Api::authenticate(const HttpRequest& request) {
  const auto header = request.headers.find("authorization");
  constexpr std::string_view scheme = "bearer ";
  if (header == request.headers.end() || lower(header->second.substr(0, scheme.size())) != scheme) {
    throw Error(code::unauthorized, "this call needs the header `Authorization: Bearer KEY`");
  }
  const std::string hash = core::sha256(trim(std::string_view(header->second).substr(scheme.size())));
  const std::scoped_lock lock(mutex_);
  if (!admin_hashes_.contains(hash)) throw Error(code::unauthorized, "the server does not know this key");
  return {"admin"};
}

HttpResponse Api::handle(const HttpRequest& request) { return answer(request, nullptr); }
HttpResponse Api::handle_as(const Caller& caller, const HttpRequest& request) { return answer(request, &caller); }

HttpResponse Api::answer(const HttpRequest& request, const Caller* known) {
  std::string route = "none";
  HttpResponse response;
  try {
    response = dispatch(request, known, route);
  } catch (const Error& error) {
    response = problem_response(error);
  } catch (const std::exception& error) {
    engine_.telemetry().log(LogLevel::error, route + ": " + error.what());
    response = problem_response({code::internal, std::string("an unexpected failure: ") + error.what()});
  }
  // A browser must never take a sandbox's bytes for a page of this origin.
  response.headers["x-content-type-options"] = "nosniff";
  response.headers["content-security-policy"] = "default-src 'none'; sandbox";
  response.headers["cache-control"] = "no-store";
  if (known == nullptr) {
    engine_.telemetry().count("api_requests", {{"route", route}, {"status", std::to_string(response.status)}});
    engine_.telemetry().log(LogLevel::debug, "request", {{"route", route}, {"status", response.status}});
  }
  return response;
}

HttpResponse Api::dispatch(const HttpRequest& request, const Caller* known, std::string& route_name) {
  const std::size_t mark = request.target.find('?');
  const std::string path = request.target.substr(0, mark);
  Call call{.engine = engine_, .request = request};
  if (!is_open(path)) call.caller = known != nullptr ? *known : authenticate(request);

  std::vector<std::string> allowed;
  for (const Route& route : routes()) {
    auto params = match(route.pattern, path);
    if (!params) continue;
    allowed.emplace_back(route.method);
    if (route.method != (request.method == "HEAD" ? "GET" : request.method)) continue;
    route_name = std::string(route.method) + " " + std::string(route.pattern);
    call.params = std::move(*params);
    if (mark != std::string::npos) call.query = parse_query(request.target.substr(mark + 1), route);
    if (!route.waits) return invoke(route, call);

    auto waiting = std::make_unique<Waiting>(waiting_);
    HttpResponse response = invoke(route, call);
    if (response.body) {
      waiting->carry(std::move(response.body));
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
