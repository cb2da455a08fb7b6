// To a sandbox, `/connectors/NAME` is an MCP server on Streamable HTTP. Nothing is kept here, so any host serves any
// call.
#include <openssl/crypto.h>

#include <sandmoat/digest.hpp>
#include <sandmoat/secret_mask.hpp>
#include <sandmoat/text.hpp>

#include "filter.hpp"

namespace sandmoat::mcp {
namespace {

constexpr const char* session_header = "mcp-session-id";
constexpr const char* version_header = "mcp-protocol-version";
constexpr std::size_t seal_size = 32;

// A sandbox gets a session's id with this before it, so that it cannot use another run's, even if it can guess the id.
std::string seal_of(const std::string& session, const std::string& run, const Upstream& connector) {
  const std::string key =
      connector.value + " " + connector.url.server.text() + connector.url.path + connector.url.query;
  return to_hex(hmac_sha256(key, run + " " + session)).substr(0, seal_size);
}

Headers headers_for(const HttpRequest& request, const std::string& run, const Upstream& connector) {
  Headers headers{{"accept", "application/json, text/event-stream"}};
  if (const std::string version = value_of(request.headers, version_header); !version.empty()) {
    headers[version_header] = percent_encode(version.substr(0, 32));
  }
  if (const std::string sealed = value_of(request.headers, session_header); !sealed.empty()) {
    const std::string session = sealed.substr(std::min(seal_size, sealed.size()));
    // This status makes a client start a new one.
    if (session.empty() || ::CRYPTO_memcmp(sealed.data(), seal_of(session, run, connector).data(), seal_size) != 0) {
      throw Error(code::not_found, "this run has no such session");
    }
    headers[session_header] = session;
  }
  if (!connector.header.empty()) headers[lower(connector.header)] = connector.value;
  return headers;
}

HttpResponse pass_back(HttpResponse answer, const std::string& run, const Upstream& connector) {
  const int status = answer.status;
  // A client would take these for a call to log in, or go elsewhere.
  if (status == 401 || status == 403 || status / 100 == 3) {
    throw Error(code::unavailable, "the connector " + connector.name + " answered " + std::to_string(status) +
                                       "; check its `" + (status < 400 ? "url`" : "value`"));
  }
  const std::string type = lower(value_of(answer.headers, "content-type"));
  HttpResponse response{.status = status};
  if (type.starts_with("text/event-stream")) {
    response = {status, {{"content-type", "text/event-stream"}}, shown_events(std::move(answer.body), connector)};
  } else if (const std::string body = read_all(answer.body.get(), max_answer_mebibytes, "the connector's answer");
             type.starts_with("application/json") && !body.empty()) {
    response = text_response(shown(json::parse(body, code::unavailable, "the connector's answer"), connector),
                             "application/json", status);
  }
  if (const std::string session = value_of(answer.headers, session_header); !session.empty()) {
    if (Mask(connector.secrets, Mask::shortest_in_content).is_found_in(session)) {
      throw Error(code::unavailable, "the connector " + connector.name + " puts its credential in the session's id");
    }
    response.headers[session_header] = seal_of(session, run, connector) + session;
  }
  return response;
}

class Connectors : public Service {
 public:
  Connectors(Host& /*host*/, const Settings& settings)
      : timeout_(settings.get<std::int64_t>("timeout").value_or(600'000)) {
    if (timeout_ < std::chrono::seconds(1))
      throw Error(code::invalid, "`plugin.mcp-connectors.timeout` must be at least 1s");
  }

  // Each connector is an upstream, and its tools are that upstream's operations.
  [[nodiscard]] GrantDeclaration declare_grant() const override {
    const GrantParameter servers{.name = "servers",
                                 .type = GrantParameter::Type::upstreams,
                                 .help = "Each is a connector, or one of its tools."};
    return {.parameters = {servers}};
  }

  void start(HttpClient& client) override { client_ = &client; }

  HttpResponse serve(const ServiceCall& call, const HttpRequest& request) override {
    std::string name = path_in(request.target).erase(0, 1);
    if (name.ends_with('/')) name.pop_back();
    const auto connector = std::ranges::find(call.grant.upstreams, name, &Upstream::name);
    if (connector == call.grant.upstreams.end()) {
      throw Error(code::not_granted,
                  "this run was not granted the connector '" + percent_encode(name.substr(0, 64)) + "'");
    }
    if (request.method != "POST" && request.method != "DELETE")
      return {.status = 405, .headers = {{"allow", "POST, DELETE"}}};

    const Url& url = connector->url;
    HttpRequest passed{request.method, (url.path.empty() ? "/" : url.path) + (url.query.empty() ? "" : "?") + url.query,
                       headers_for(request, call.run, *connector), nullptr, request.stop};
    std::optional<StringReader> body;
    if (request.method == "DELETE") {
      if (!passed.headers.contains(session_header)) throw Error(code::invalid, "DELETE needs an Mcp-Session-Id");
      call.record("end the session", "");
    } else {
      const std::string text = read_all(request.body, max_request_mebibytes, "the message");
      const Verdict verdict = judge(json::parse(text, code::invalid, "the message"), *connector);
      call.record(verdict.action, verdict.refused ? verdict.problem : "");
      if (!verdict.problem.empty())
        return json::response(verdict.message, verdict.message.at("id").is_null() ? 400 : 200);
      for (auto& [header, value] : routing_headers(verdict.message, request.headers)) {
        if (header != lower(connector->header)) passed.headers[header] = std::move(value);
      }
      std::string message = json::write(verdict.message);
      passed.headers.insert({{"content-type", "application/json"}, {"content-length", std::to_string(message.size())}});
      passed.body = &body.emplace(std::move(message));
    }
    return pass_back(client_->send(url, passed, timeout_), call.run, *connector);
  }

 private:
  Duration timeout_;
  HttpClient* client_ = nullptr;
};

constexpr std::array settings{
    Setting{"timeout", SettingType::duration, "Gives up on a server that is silent for this long. Default: 10m."},
};
constexpr std::array capabilities{"connectors"};

}  // namespace
}  // namespace sandmoat::mcp

const sandmoat::Descriptor sandmoat_plugin{
    .kind = sandmoat::Service::kind,
    .name = "mcp-connectors",
    .version = SANDMOAT_VERSION,
    .summary = "MCP servers, with their credentials kept on the host and their tools granted by name",
    .settings = sandmoat::mcp::settings,
    .capabilities = sandmoat::mcp::capabilities,
    .create = sandmoat::construct<sandmoat::mcp::Connectors>,
};
