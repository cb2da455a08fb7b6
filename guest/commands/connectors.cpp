// A small MCP client, for harnesses that have none.
#include <nlohmann/json.hpp>

#include <sandmoat/mcp.hpp>

#include "guest/commands/commands.hpp"
#include "guest/commands/gateway.hpp"

namespace sandmoat::guest::commands {
namespace {

class Session : public Interface {
 public:
  explicit Session(const std::string& connector) : target_("/connectors/" + percent_encode(connector)) {
    try {
      initialize();
    } catch (const Error& first) {
      if (!takes_stateless_requests()) throw Error(first);
    }
  }
  ~Session() override {
    try {
      if (headers_.contains("mcp-session-id")) ask({"DELETE", target_, headers_});
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a server need not let a client end its session.
    }
  }

  Json list_tools() {
    constexpr int max_pages = 100;
    Json tools = Json::array();
    Json params = Json::object();
    for (int pages = 0; pages == 0 || params["cursor"].is_string(); ++pages) {
      if (pages == max_pages) throw Error(code::too_large, "the connector has more than 100 pages of tools");
      Json page = request("tools/list", params);
      for (Json& tool : page["tools"]) tools.push_back(std::move(tool));
      params["cursor"] = page["nextCursor"];
    }
    return tools;
  }

  Json call_tool(const std::string& name, const Json& arguments) {
    for (Json& tool : stateless_ ? list_tools() : Json::array()) {
      if (tool["name"] == name) repeat_as_headers(tool["inputSchema"], arguments);
    }
    return request("tools/call", {{"name", name}, {"arguments", arguments}});
  }

 private:
  void initialize() {
    const Json server =
        request("initialize", {{"protocolVersion", "2025-11-25"},
                               {"capabilities", Json::object()},
                               {"clientInfo", {{"name", "sandmoat-cli"}, {"version", SANDMOAT_VERSION}}}});
    headers_["mcp-protocol-version"] = percent_encode(server.value("protocolVersion", ""));
    post({{"method", "notifications/initialized"}});
  }

  bool takes_stateless_requests() {
    stateless_ = true;
    try {
      return request("server/discover", Json::object()).contains("supportedVersions");
    } catch (const Error&) {
      return false;
    }
  }

  // The gateway adds the other headers of that revision, but it does not know the tool's schema.
  // NOLINTNEXTLINE(misc-no-recursion): the gateway passes no schema of over 64 levels.
  void repeat_as_headers(const Json& schema, const Json& value) {
    if (!schema.is_object() || value.is_null()) return;
    if (const Json header = schema.value("x-mcp-header", Json()); header.is_string()) {
      headers_[std::string(mcp::argument_header) + lower(header.get<std::string>())] =
          mcp::header_text(value.is_string() ? value.get<std::string>() : value.dump());
    }
    const Json properties = schema.value("properties", Json::object());
    for (const auto& property : properties.items()) {
      if (value.contains(property.key())) repeat_as_headers(property.value(), value.at(property.key()));
    }
  }

  Json request(const char* method, Json params) {
    if (stateless_) {
      params["_meta"] = {{mcp::version_key, mcp::stateless_revision}, {mcp::capabilities_key, Json::object()}};
    }
    const HttpResponse response = post({{"id", ++id_}, {"method", method}, {"params", params}});
    if (response.headers.contains("mcp-session-id")) headers_["mcp-session-id"] = response.headers.at("mcp-session-id");
    // The gateway puts each message on one line, in a stream or not.
    std::string line;
    for (std::array<char, 16 * KiB> buffer{}; true;) {
      const std::size_t size = response.body->read(buffer);
      for (const char c : size == 0 ? std::string_view("\n") : std::string_view(buffer.data(), size)) {
        if (line += c; c != '\n') continue;
        const Json message =
            Json::parse(line.substr(line.starts_with("data:") ? std::strlen("data:") : 0), nullptr, false);
        line.clear();
        if (!message.is_object() || message.contains("method") || message.value("id", Json()) != id_) continue;
        if (message.contains("error")) throw Error(code::invalid, message.at("error").value("message", "it failed"));
        return message.at("result");
      }
      if (size == 0) throw Error(code::unavailable, "the connector gave no answer");
    }
  }

  HttpResponse post(Json message) {
    message["jsonrpc"] = "2.0";
    StringReader body(message.dump());
    return ask({"POST", target_, headers_, &body});
  }

  std::string target_;
  Headers headers_{{"content-type", "application/json"}, {"accept", "application/json, text/event-stream"}};
  int id_ = 0;
  bool stateless_ = false;
};

}  // namespace

void connectors_list(const Arguments& arguments) {
  const Json connectors = get_json("/run").at("connectors");
  if (arguments.has("--json")) return print_json({{"items", connectors}, {"next", nullptr}});
  for (const Json& connector : connectors) print(connector.value("name", "") + "\n");
}

void connectors_tools(const Arguments& arguments) {
  Json tools = Session(arguments.word(0)).list_tools();
  if (arguments.has("--json")) return print_json({{"items", tools}, {"next", nullptr}});
  for (Json& tool : tools) {
    tool["inputSchema"].erase("$schema");
    print(tame(tool.value("name", "")) + "\n    " + tame(tool.value("description", "")) + "\n    " +
          tool["inputSchema"].dump() + "\n");
  }
}

void connectors_call(const Arguments& arguments) {
  FdReader input(STDIN_FILENO, "stdin");
  const std::string text = arguments.word(2) == "-" ? read_all(&input, 4, "stdin") : arguments.word(2, "{}");
  const Json given = Json::parse(text, nullptr, false);
  if (!given.is_object())
    throw Error(code::invalid, R"(a tool's arguments are a JSON object, such as '{"name": "value"}')");
  Json result = Session(arguments.word(0)).call_tool(arguments.word(1), given);
  if (arguments.has("--json")) {
    print_json(result);
  } else {
    for (const Json& part : result["content"]) {
      const std::string type = part.value("type", "");
      print(tame(type == "text" ? part.value("text", "") : "[" + type + "; --json shows it]", true) + "\n");
    }
  }
  if (result["isError"] == true) throw Error(code::invalid, "the tool says that it failed");
}

}  // namespace sandmoat::guest::commands
