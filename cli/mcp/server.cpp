#include "cli/mcp/server.hpp"

#include <condition_variable>
#include <deque>

#include <sandmoat/mcp.hpp>

#include "cli/mcp/tools.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"

namespace sandmoat::cli::mcp {
namespace {

namespace revision = sandmoat::mcp;

// Those that start with `initialize`.
constexpr std::array<std::string_view, 4> protocol_versions{"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"};
constexpr std::size_t max_message = 8 * MiB;
constexpr std::size_t max_queued_calls = 100;
constexpr std::chrono::seconds run_check_interval{5};
constexpr std::chrono::seconds last_calls_limit{30};

constexpr int parse_error = -32700;
constexpr int invalid_request = -32600;
constexpr int unknown_method = -32601;
constexpr int invalid_parameters = -32602;
constexpr int unsupported_version = -32022;

// A member, or null. Unlike `value`, it takes whatever a client sends.
Json member(const Json& object, const char* name) {
  return object.is_object() && object.contains(name) ? object.at(name) : Json();
}

Json server_info() { return {{"name", "sandmoat"}, {"version", SANDMOAT_VERSION}}; }

// Adds what the revision without `initialize` wants in every result.
Json stamped(Json result, bool stateless) {
  if (!stateless) return result;
  result["resultType"] = "complete";
  result["_meta"][revision::server_key] = server_info();
  if (result.contains("tools") || result.contains("capabilities")) {
    result.update({{"cacheScope", "private"}, {"ttlMs", 0}});
  }
  return result;
}

// Tools are called one after another on a thread of their own, so that pings and cancellations are seen meanwhile.
class Session : public Interface {
 public:
  explicit Session(ToolSandbox& sandbox) : sandbox_(sandbox), grants_(sandbox.grants()) {}
  ~Session() override {
    cancel([](const Pending& /*any*/) { return true; });
  }

  void take(const std::string& line) {
    bool too_deep = false;
    const auto watch_depth = [&](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
      too_deep = too_deep || depth > host::max_nesting;
      return !too_deep;
    };
    const Json message = Json::parse(line, watch_depth, false);
    if (too_deep || message.is_discarded()) return fail({}, parse_error, "the line is no JSON, or nests too deeply");
    const Json id = member(message, "id");
    const Json method = member(message, "method");
    const Json params = member(message, "params");
    if (!method.is_string() || !(id.is_null() || id.is_string() || id.is_number())) {
      return fail(id.is_primitive() ? id : Json(), invalid_request, "a message must be one object with a `method`");
    }
    if (!id.is_null()) return answer(id, method, params);
    if (method == "notifications/cancelled") {
      cancel([wanted = member(params, "requestId")](const Pending& call) { return call.id == wanted; });
    }
  }

  void fail(const Json& id, int code, const std::string& text) {
    send(id, "error", {{"code", code}, {"message", text}});
  }

  [[nodiscard]] bool is_busy() {
    const std::scoped_lock lock(mutex_);
    return !calls_.empty();
  }
  /// False once the client has stopped reading.
  [[nodiscard]] bool is_heard() const { return heard_; }

 private:
  struct Pending {
    Json id;
    std::string tool;
    Json arguments;
    bool stateless = false;
    std::stop_source stop;
  };

  void answer(const Json& id, const std::string& method, const Json& params) {
    if (method == "initialize") return send(id, "result", greeting(member(params, "protocolVersion")));
    const Json version = member(member(params, "_meta"), revision::version_key);
    const Json supported = Json::array({revision::stateless_revision});
    const bool stateless = !version.is_null();
    if (stateless && version != revision::stateless_revision) {
      return send(id, "error",
                  {{"code", unsupported_version},
                   {"message", "that revision of the protocol is not spoken here"},
                   {"data", {{"supported", supported}, {"requested", version}}}});
    }
    if (method == "server/discover") {
      Json description = introduction();
      description["supportedVersions"] = supported;
      return send(id, "result", stamped(description, true));
    }
    if (method == "ping") return send(id, "result", stamped(Json::object(), stateless));
    if (method == "tools/list") return send(id, "result", stamped(tool_descriptions(), stateless));
    if (method != "tools/call") return fail(id, unknown_method, "there is no method " + quote(method));
    const Json name = member(params, "name");
    if (!name.is_string() || !is_tool(name)) return fail(id, invalid_parameters, "there is no such tool");
    std::unique_lock lock(mutex_);
    if (calls_.size() < max_queued_calls) {
      calls_.push_back({id, name, member(params, "arguments"), stateless});
      return arrival_.notify_one();
    }
    lock.unlock();
    fail(id, invalid_request, "100 calls are waiting already");
  }

  [[nodiscard]] Json greeting(const Json& asked) const {
    const bool known = asked.is_string() && std::ranges::count(protocol_versions, asked.get<std::string>()) > 0;
    Json result = introduction();
    result.update(
        {{"protocolVersion", known ? asked : Json(protocol_versions.front())}, {"serverInfo", server_info()}});
    return result;
  }

  [[nodiscard]] Json introduction() const {
    return {{"capabilities", {{"tools", Json::object()}}},
            {"instructions", "These tools work in one throwaway Linux sandbox, apart from the user's machine. " +
                                 grants_ + " Only the operator can change that, or a limit."}};
  }

  void cancel(const std::function<bool(const Pending&)>& matches) {
    const std::scoped_lock lock(mutex_);
    for (Pending& call : calls_) {
      if (matches(call)) call.stop.request_stop();
    }
  }

  void send(const Json& id, const char* kind, const Json& body) {
    const std::string line = to_text({{"jsonrpc", "2.0"}, {"id", id}, {kind, body}}) + "\n";
    const std::scoped_lock lock(output_mutex_);
    if (write_all(STDOUT_FILENO, line) != 0) heard_ = false;
  }

  void work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (!stop.stop_requested()) {
      const bool called = arrival_.wait_for(lock, stop, run_check_interval, [&] { return !calls_.empty(); });
      const Pending* call = called ? &calls_.front() : nullptr;
      lock.unlock();
      call != nullptr ? perform(*call) : release_if_ended();
      lock.lock();
      if (called) calls_.pop_front();
    }
  }

  void perform(const Pending& call) {
    if (call.stop.stop_requested()) return;
    const Json result = call_tool(sandbox_, call.tool, call.arguments, call.stop.get_token());
    if (!call.stop.stop_requested()) send(call.id, "result", stamped(result, call.stateless));
  }

  void release_if_ended() {
    try {
      sandbox_.release_if_ended();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next call meets it again, and reports it.
    }
  }

  ToolSandbox& sandbox_;
  std::string grants_;
  std::mutex output_mutex_;
  std::atomic<bool> heard_ = true;
  std::mutex mutex_;
  std::condition_variable_any arrival_;
  std::deque<Pending> calls_;  // The first is the one that is running.
  std::jthread worker_{[this](const std::stop_token& stop) { work(stop); }};
};

// Returns when the input has ended and its calls have had their time, when nobody reads the answers, or at `stop`.
void read_requests(Session& session, const std::stop_token& stop) {
  std::string line;
  std::string buffer(64 * KiB, '\0');
  const auto end_line = [&] {
    if (line.size() > max_message) session.fail({}, invalid_request, "a message may have 8MiB at most");
    if (line.size() <= max_message && !trim(line).empty()) session.take(line);
    line.clear();
  };
  std::chrono::steady_clock::time_point give_up_at;
  const auto finishing = [&] { return session.is_busy() && std::chrono::steady_clock::now() < give_up_at; };
  for (bool open = true; (open || finishing()) && session.is_heard() && !stop.stop_requested();) {
    if (wait_for(STDOUT_FILENO, 0, open ? 0 : 20)) return;  // Its reader has gone.
    if (!open || !wait_for(STDIN_FILENO, POLLIN, 200)) continue;
    const ssize_t size = ::read(STDIN_FILENO, buffer.data(), buffer.size());
    open = size > 0 || (size < 0 && errno == EAGAIN);
    for (const char c : std::span(buffer).first(static_cast<std::size_t>(std::max<ssize_t>(size, 0)))) {
      if (c == '\n') end_line();
      if (c != '\n' && line.size() <= max_message) line += c;
    }
    if (!open) end_line();
    give_up_at = std::chrono::steady_clock::now() + last_calls_limit;
  }
}

}  // namespace

void serve_stdio(ToolSandbox& sandbox, const std::stop_token& stop) {
  Session session(sandbox);
  read_requests(session, stop);
}

}  // namespace sandmoat::cli::mcp
