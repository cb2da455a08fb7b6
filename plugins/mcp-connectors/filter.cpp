#include "filter.hpp"

#include <sandmoat/mcp.hpp>
#include <sandmoat/secret_mask.hpp>

namespace sandmoat::mcp {
namespace {

using json::member;

constexpr int method_not_found = -32601;
constexpr int invalid_params = -32602;

struct Method {
  std::string_view name;
  bool with_tools_alone;  // Also for a run that was granted only some tools.
  std::array<const char*, 3> members;
};

constexpr auto methods = std::to_array<Method>({
    {"initialize", true, {"protocolVersion", "clientInfo"}},
    {"server/discover", true},
    {"notifications/initialized", true},
    {"notifications/cancelled", true, {"requestId", "reason"}},
    {"ping", true},
    {"tools/list", true, {"cursor"}},
    {"tools/call", true, {"name", "arguments", "requestState"}},
    {"resources/list", false, {"cursor"}},
    {"resources/templates/list", false, {"cursor"}},
    {"resources/read", false, {"uri", "requestState"}},
    {"prompts/list", false, {"cursor"}},
    {"prompts/get", false, {"name", "arguments", "requestState"}},
    {"completion/complete", false, {"ref", "argument", "context"}},
});

bool grants(const Upstream& connector, const std::string& tool) {
  return !connector.operations || std::ranges::count(*connector.operations, tool) > 0;
}

// Servers put what they cannot send in an answer on a stream of its own, which a sandbox does not get.
void narrow_capabilities(Json& result, const Upstream& connector) {
  Json kept = Json::object();
  for (const std::string name : {"tools", "resources", "prompts", "completions"}) {
    if (result.at("capabilities").contains(name) && (name == "tools" || !connector.operations))
      kept[name] = Json::object();
  }
  result["capabilities"] = kept;
  if (connector.operations) result.erase("instructions");  // They speak of the other tools.
}

class Events : public PieceReader {
 public:
  Events(std::unique_ptr<Reader> source, Upstream connector)
      : source_(std::move(source)), connector_(std::move(connector)) {}

 private:
  // Events lose their ids, so that no client tries to resume a stream.
  std::string next_piece() override {
    for (std::string data; const auto line = next_line();) {
      if (line->starts_with(':') && data.empty()) return ":\n\n";
      if (line->starts_with("data:")) data.append(line->substr(std::strlen("data:"))).append("\n");
      require_small(data);
      if (!line->empty() || data.find_first_not_of(" \n") == std::string::npos) continue;
      return "event: message\ndata: " + shown(json::parse(data, code::unavailable, "an event"), connector_) + "\n\n";
    }
    return "";
  }

  std::optional<std::string> next_line() {
    std::size_t end = 0;
    for (std::size_t scanned = 0; (end = pending_.find_first_of("\r\n", scanned)) == std::string::npos;) {
      require_small(pending_);
      scanned = pending_.size();
      const std::size_t size = source_->read(buffer_);
      if (size == 0) return std::nullopt;
      for (const char c : std::span(buffer_).first(size)) {
        if (!std::exchange(after_return_, c == '\r') || c != '\n') pending_ += c;
      }
    }
    std::string line = pending_.substr(0, end);
    pending_.erase(0, end + 1);
    return line;
  }

  static void require_small(const std::string& text) {
    if (text.size() > max_answer_mebibytes * MiB) throw Error(code::unavailable, "an event is larger than 32MiB");
  }

  std::unique_ptr<Reader> source_;
  Upstream connector_;
  std::array<char, 16 * KiB> buffer_{};
  std::string pending_;  // Each line in it ends with one character.
  bool after_return_ = false;
};

}  // namespace

Verdict judge(const Json& message, const Upstream& connector) {
  const Json& id = member(message, "id");
  const std::string name = json::text_in(message, "method");
  if (!message.is_object() || id.is_structured() || (name.empty() && id.is_null())) {
    throw Error(code::invalid, "the body must be one JSON-RPC message");
  }
  Verdict verdict{name.substr(0, 100), {{"jsonrpc", "2.0"}}};
  if (!id.is_null()) verdict.message["id"] = id;
  const auto fail = [&](int number, std::string problem, bool refused) {
    verdict.message.update({{"id", id}, {"error", {{"code", number}, {"message", "sandmoat: " + problem}}}});
    return Verdict{verdict.action, verdict.message, std::move(problem), refused};
  };
  // The server is told of no capability, so all that it can ask is `ping`.
  if (name.empty()) {
    verdict.message["result"] = Json::object();
    return {"answer", verdict.message};
  }
  const auto* method = std::ranges::find(methods, name, &Method::name);
  if (method == methods.end()) return fail(method_not_found, "connectors do not pass this method on", false);
  if (connector.operations && !method->with_tools_alone) {
    return fail(method_not_found, "this run was granted only tools of the connector " + connector.name, true);
  }

  const Json& given = member(message, "params");
  Json params = Json::object();
  for (const char* key : method->members) {
    if (key != nullptr && !member(given, key).is_null()) params[key] = given.at(key);
  }
  const Json& meta = member(given, "_meta");
  if (const Json& token = member(meta, "progressToken"); token.is_string() || token.is_number()) {
    params["_meta"]["progressToken"] = token;
  }
  if (member(meta, version_key).is_string()) {
    params["_meta"].update({{version_key, meta.at(version_key)}, {capabilities_key, Json::object()}});
    if (member(meta, client_key).is_object()) params["_meta"][client_key] = meta.at(client_key);
  }
  if (name == "initialize") params["capabilities"] = Json::object();
  if (name == "tools/call") {
    const std::string tool = json::text_in(params, "name");
    verdict.action += " " + tool.substr(0, 128);
    if (tool.empty() || !grants(connector, tool)) {
      return fail(
          invalid_params,
          "this run was not granted the tool '" + percent_encode(tool.substr(0, 128)) + "' of " + connector.name, true);
    }
  }
  verdict.message.update({{"method", name}, {"params", std::move(params)}});
  return verdict;
}

Headers routing_headers(const Json& message, const Headers& given) {
  const Json& params = member(message, "params");
  const std::string version = json::text_in(member(params, "_meta"), version_key);
  if (version.empty()) return {};
  const std::string method = json::text_in(message, "method");
  Headers headers{{"mcp-protocol-version", percent_encode(version.substr(0, 32))}, {"mcp-method", method}};
  for (const char* key : {"name", "uri"}) {
    if (member(params, key).is_string()) headers["mcp-name"] = header_text(params.at(key));
  }
  // Only the tool's schema says which argument each of these repeats, so the server must compare them.
  for (const auto& [name, value] : given) {
    if (method == "tools/call" && name.starts_with(argument_header)) headers[name] = value;
  }
  return headers;
}

// It goes by what a message holds, and not by what was asked, since a client chooses the ids that pair the two.
std::string shown(Json message, const Upstream& connector) {
  if (!message.is_object()) throw Error(code::unavailable, "the server sent what is not one JSON-RPC message");
  if (member(member(message, "result"), "capabilities").is_object()) narrow_capabilities(message["result"], connector);
  if (member(member(message, "result"), "tools").is_array()) {
    std::erase_if(message["result"]["tools"].get_ref<Json::array_t&>(),
                  [&](const Json& tool) { return !grants(connector, json::text_in(tool, "name")); });
  }
  // What a run is shown depends on its grant.
  if (member(member(message, "result"), "cacheScope").is_string()) message["result"]["cacheScope"] = "private";
  // Servers quote a credential in their complaint about it, and there even a short one is known for what it is.
  if (member(member(message, "error"), "message").is_string()) {
    message["error"]["message"] = Mask(connector.secrets).redacted(json::text_in(message["error"], "message"));
  }
  std::string text = json::write(message);
  Mask(connector.secrets, Mask::shortest_in_content).overwrite(text, true);
  return text;
}

std::unique_ptr<Reader> shown_events(std::unique_ptr<Reader> events, Upstream connector) {
  return std::make_unique<Events>(std::move(events), std::move(connector));
}

}  // namespace sandmoat::mcp
