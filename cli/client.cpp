#include "cli/client.hpp"

#include <sandmoat/random.hpp>
#include <sandmoat/streams.hpp>

#include "cli/login.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"
#include "host/config/state_folder.hpp"
#include "host/input/field.hpp"
#include "host/install/install.hpp"

namespace sandmoat::cli {
namespace {

Json read_json(const HttpResponse& response) {
  std::string text;
  if (response.body) for_each_piece(*response.body, [&](std::string_view piece) { text += piece; });
  if (response.status == 204) return {};
  Json parsed = Json::parse(text, nullptr, false);
  if (!parsed.is_object()) {
    throw Error(code::invalid, "the server answered with status " + std::to_string(response.status) +
                                   " and no JSON; is it a sandmoat server?");
  }
  return parsed;
}

std::string request_text(const Json& body) {
  try {
    return body.dump();
  } catch (const Json::type_error&) {
    throw Error(code::invalid,
                "arguments, variables and prompts must be UTF-8; pass other bytes in a file or on stdin");
  }
}

std::string local_key(const ConnectionOptions& options, const std::string& state_dir) {
  if (const auto configured = host::configured_admin_key(options.overrides)) return *configured;
  if (::access((state_dir + "/admin.key").c_str(), F_OK) == 0) return host::generated_admin_key(state_dir);
  throw Error(code::unauthorized,
              "the server has keys of its own; put one in SANDMOAT_API_KEY, or run `sandmoat login`");
}

std::string trusted_authorities() {
  const std::string path = host::variable("SANDMOAT_CA_FILE");
  const auto text = path.empty() ? "" : read_file(path, 1 * MiB);
  if (!text) throw Error(code::invalid, "cannot read SANDMOAT_CA_FILE, " + path + ": " + errno_text(errno));
  if (!path.empty() && text->empty()) throw Error(code::invalid, "SANDMOAT_CA_FILE, " + path + ", is empty");
  return *text;
}

host::HttpHandler connect_to(const std::string& url, const std::string& key) {
  return host::load_module<host::HttpModule>().connect(url, key, {trusted_authorities()});
}

std::string named_server(const ConnectionOptions& options) {
  return options.server.empty() ? host::variable("SANDMOAT_URL") : options.server;
}

Error no_local_server(const std::string& state_dir) {
  return {code::unavailable,
          "no server is running on " + state_dir + ". Start `sandmoat serve`, or name one with `--server URL`"};
}

}  // namespace

ServerChoice choose_server(const ConnectionOptions& options) {
  ServerChoice choice{named_server(options), host::load_config(options.overrides, host::Role::client).state_dir};
  if (choice.url.empty()) choice.url = host::announced_server(choice.state_dir).value_or("");
  if (choice.url.empty()) throw no_local_server(choice.state_dir);
  return choice;
}

Client::Client(const ConnectionOptions& options, Reach reach, const std::function<void(host::Config&)>& adjust) {
  std::string url = named_server(options);
  std::string key = host::bare_secret(host::variable("SANDMOAT_API_KEY"));
  if (!url.empty() && !options.overrides.accept.empty()) {
    throw Error(code::invalid, "`--accept` is the choice of the server's operator, so it cannot go with a server");
  }
  if (!url.empty() && !options.overrides.image.empty()) {
    throw Error(code::invalid, "a server's images are its operator's choice; use `--template` in place of `--image`");
  }
  if (!url.empty() && !options.overrides.mounts.empty()) {
    throw Error(code::invalid, "a server's mounts are its operator's choice; use `--template` in place of `--mount`");
  }
  // Without SANDMOAT_API_KEY a person's sign-in is used, or else the local admin key. That is sent only to the server
  // on this state folder.
  if (url.empty() ? reach != Reach::embedded : key.empty()) {
    const std::string state_dir = host::load_config(options.overrides, host::Role::client).state_dir;
    const auto local = host::announced_server(state_dir);
    if (url.empty() && !local && reach == Reach::server) throw no_local_server(state_dir);
    if (url.empty()) url = local.value_or("");
    if (!url.empty() && key.empty()) {
      if (const auto login = std::make_shared<SavedLogin>(state_dir, url); login->exists()) {
        handler_ = std::bind_front(&SavedLogin::send, login, connect_to(url, ""));
        return;
      }
      if (url != local)
        throw Error(code::unauthorized, "put the server's key in SANDMOAT_API_KEY, or run `sandmoat login`");
      key = local_key(options, state_dir);
    }
  }
  if (!url.empty()) {
    if (printable(key) != key) throw Error(code::invalid, "SANDMOAT_API_KEY holds a control character");
    handler_ = connect_to(url, key);
    return;
  }
  if (!key.empty()) say("SANDMOAT_API_KEY is not used, as this command has a host of its own; set SANDMOAT_URL too");
  host::Config config = host::load_config(options.overrides, host::Role::embedded);
  if (adjust) adjust(config);
  embed(config);
  if (reach == Reach::either) embedded_->recover_runs();
}

Client::Client(const host::Config& config) { embed(config); }

Client::Client(const std::string& url) : handler_(connect_to(url, "")) {}

void Client::embed(const host::Config& config) {
  embedded_ = std::make_unique<EmbeddedHost>(config);
  handler_ = [this](const HttpRequest& request) { return embedded_->handle(request); };
}

Client::~Client() = default;

void Client::prepare(const Json& request, const std::stop_token& stop) const {
  if (embedded_) embedded_->prepare(request.value("template", core::default_name), stop);
}

void Client::retry(const std::function<void()>& step, const std::stop_token& stop, RetryPolicy policy) const {
  if (embedded_) return step();
  retries_.run(step, stop, policy);
}

bool Client::is_reachable(const std::stop_token& stop) const {
  try {
    return !read_json(send_once({.method = "GET", .target = "/healthz", .stop = stop})).is_null();
  } catch (const Error&) {
    return false;
  }
}

HttpResponse Client::send_once(const HttpRequest& request) const {
  HttpResponse response = handler_(request);
  if (response.status < 300) {
    retries_.note_success();
    return response;
  }
  const std::string status = "the server answered with status " + std::to_string(response.status);
  const bool may_pass = response.status == 429 || (response.status >= 502 && response.status <= 504);
  if (may_pass && value_of(response.headers, "content-type") != "application/problem+json") {
    const auto seconds =
        std::min<std::int64_t>(whole_number(value_of(response.headers, "retry-after")).value_or(0), 3600);
    throw ProxyError(status, std::chrono::seconds(seconds));
  }
  const Json problem = read_json(response);
  const Error error(problem.value("code", code::internal), problem.value("detail", status));
  if (problem.contains("run")) throw RunFailure(problem.at("run"), error);
  throw ServerError(error);
}

HttpResponse Client::send(const HttpRequest& request) const {
  if (request.method != "GET") return send_once(request);
  HttpResponse response;
  retry([&] { response = send_once(request); }, request.stop);
  return response;
}

Json Client::call(const std::string& method, const std::string& target, const Json& body, const std::stop_token& stop,
                  RetryPolicy policy) const {
  HttpRequest request{.method = method, .target = target, .stop = stop};
  const std::string text = body.is_null() ? "" : request_text(body);
  if (!body.is_null()) request.headers["content-type"] = "application/json";
  if (method == "POST" && !embedded_) request.headers["idempotency-key"] = random_secret("cli-");

  Json answer;
  std::exception_ptr refusal;
  int tries = 0;
  const auto step = [&] {
    StringReader reader(text);
    request.body = body.is_null() ? nullptr : &reader;
    ++tries;
    try {
      answer = read_json(send_once(request));
    } catch (const ServerError& error) {
      const bool deleted_by_earlier_try = method == "DELETE" && tries > 1 && error.code() == code::not_found;
      if (deleted_by_earlier_try) return;
      if (method != "POST") throw;
      refusal = std::current_exception();  // Do not retry: the same idempotency key would get the same answer.
    }
  };
  retry(step, stop, policy);
  if (refusal) std::rethrow_exception(refusal);
  return answer;
}

void Client::for_each_item(const std::string& target, const std::function<bool(const Json&)>& take,
                           const std::string& cursor) const {
  for (std::string page = cursor.empty() ? target : with_query(target, "cursor", cursor);;) {
    const Json list = call("GET", page);
    if (!std::ranges::all_of(list.at("items"), take) || list.at("next").is_null()) return;
    page = with_query(target, "cursor", list.at("next"));
  }
}

Json Client::all_items(const std::string& target) const {
  Json items = Json::array();
  for_each_item(target, [&](const Json& item) {
    items.push_back(item);
    return true;
  });
  return items;
}

std::string run_path(const std::string& id) {
  if (!is_dns_label(id)) throw Error(code::invalid, quote(id) + " is not a run's id; `sandmoat ls` lists them");
  return "/v1/runs/" + id;
}

std::string project_path(const std::string& id) {
  if (!is_dns_label(id)) {
    throw Error(code::invalid, quote(id) + " is not a project's id: use lower-case letters, digits and inner dashes");
  }
  return "/v1/projects/" + id;
}

std::string with_query(const std::string& target, const std::string& name, const std::string& value) {
  return target + (target.find('?') == std::string::npos ? "?" : "&") + name + "=" + percent_encode(value);
}

std::string with_filter(const std::string& target, const std::string& name, const std::optional<std::string>& value) {
  return value ? with_query(target, name, *value) : target;
}

std::string with_filters(std::string target, const std::string& name, const std::vector<std::string>& values) {
  for (const std::string& value : values) target = with_query(target, name, value);
  return target;
}

}  // namespace sandmoat::cli
