#include "host/rest/call.hpp"

#include <sandmoat/streams.hpp>

namespace sandmoat::host {
namespace {

struct Problem {
  std::string_view code;
  int status;
  const char* title;
};

constexpr std::array problems{
    Problem{code::invalid, 400, "Bad Request"},
    Problem{code::unauthorized, 401, "Unauthorized"},
    Problem{code::forbidden, 403, "Forbidden"},
    Problem{code::not_granted, 403, "Forbidden"},
    Problem{code::not_found, 404, "Not Found"},
    Problem{code::method_not_allowed, 405, "Method Not Allowed"},
    Problem{code::conflict, 409, "Conflict"},
    Problem{code::run_not_ready, 409, "Conflict"},
    Problem{code::run_ended, 409, "Conflict"},
    Problem{code::output_dropped, 410, "Gone"},
    Problem{code::too_large, 413, "Content Too Large"},
    Problem{code::unsupported, 422, "Unprocessable Content"},
    Problem{code::limit_reached, 429, "Too Many Requests"},
    Problem{code::over_quota, 429, "Too Many Requests"},
    Problem{code::idempotency_mismatch, 422, "Unprocessable Content"},
    Problem{code::sandbox_failed, 502, "Bad Gateway"},
    Problem{code::unavailable, 503, "Service Unavailable"},
    Problem{code::no_space, 507, "Insufficient Storage"},
    Problem{code::internal, 500, "Internal Server Error"},
};

}  // namespace

std::string Call::header(const std::string& name) const { return value_of(request.headers, name); }

std::string Call::raw_body() const {
  if (whole_number(header("content-length")) > max_body_mebibytes * MiB) {
    throw Error(code::too_large, "the body is larger than 8MiB");
  }
  return read_all(request.body, max_body_mebibytes, "the body");
}

Field Call::body(const std::vector<std::string_view>& keys) const {
  Field field = parse_json(raw_body());
  field.only(keys);
  return field;
}

std::optional<std::string> Call::text(const std::string& name) const {
  const auto values = texts(name);
  if (values.size() > 1) throw Error(code::invalid, "`" + name + "` may be given only once");
  return values.empty() ? std::nullopt : std::optional(values.front());
}

std::vector<std::string> Call::texts(const std::string& name) const {
  std::vector<std::string> values;
  for (auto [at, end] = query.equal_range(name); at != end; ++at) values.push_back(at->second);
  return values;
}

std::int64_t Call::number(const std::string& name, std::int64_t fallback, std::int64_t least, std::int64_t most) const {
  const auto given = text(name);
  const auto value = given ? whole_number(*given) : fallback;
  if (value && *value >= least && *value <= most) return *value;
  throw Error(code::invalid, "`" + name + "` must be a whole number from " + std::to_string(least) +
                                 (most == INT64_MAX ? " up" : " to " + std::to_string(most)));
}

bool Call::flag(const std::string& name, bool fallback) const {
  const std::string given = lower(text(name).value_or(fallback ? "true" : "false"));
  if (given != "true" && given != "false") throw Error(code::invalid, "`" + name + "` must be true or false");
  return given == "true";
}

std::string Call::own_project(std::string asked) const {
  if (!caller.sees(asked)) throw Error(code::forbidden, "this key is for the project " + caller.project + " alone");
  return asked;
}

std::string Call::project_filter() const { return own_project(text("project").value_or(caller.project)); }

core::Run Call::run() const {
  auto found = engine.runs().find(run_id());
  if (!found) throw core::no_such_run(run_id());
  return std::move(*found);
}

Call::Inside Call::readable() const {
  Inside inside{.run = engine.runs().driven(run_id())};
  const bool lingering = inside.run.ending && inside.run.ending->reason == core::end_reason::deadline;
  if (lingering || (!inside.run.ending && core::takes_work(inside.run.state))) {
    inside.workload = engine.workloads().find(inside.run.sandbox);
  }
  if (!inside.workload) throw core::cannot_work(inside.run);
  in_use = engine.runs().use(run_id());
  return inside;
}

Call::Inside Call::working() const {
  Inside inside = readable();
  if (inside.run.ending) throw core::cannot_work(inside.run);
  return inside;
}

HttpResponse json_response(const Json& body, int status) {
  return text_response(to_text(body) + "\n", "application/json", status);
}

HttpResponse stream_response(std::unique_ptr<Reader> body, const char* content_type) {
  return {.headers = {{"content-type", content_type}}, .body = std::move(body)};
}

HttpResponse list_response(Json items, std::optional<std::int64_t> next) {
  return json_response({{"items", std::move(items)}, {"next", next ? Json(std::to_string(*next)) : Json()}});
}

HttpResponse problem_response(const Error& error, const std::string& run) {
  const auto* known = std::ranges::find(problems, error.code(), &Problem::code);
  const Problem& problem = known == problems.end() ? problems.back() : *known;
  Json body{{"type", "about:blank"},
            {"title", problem.title},
            {"status", problem.status},
            {"code", error.code()},
            {"detail", error.what()}};
  if (!run.empty()) body["run"] = run;
  HttpResponse response = json_response(body, problem.status);
  response.headers["content-type"] = "application/problem+json";
  if (problem.status == 401) response.headers["www-authenticate"] = "Bearer";
  return response;
}

}  // namespace sandmoat::host
