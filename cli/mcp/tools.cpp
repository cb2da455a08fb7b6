#include "cli/mcp/tools.hpp"

#include <future>

#include <sandmoat/base64.hpp>
#include <sandmoat/scope_guard.hpp>
#include <sandmoat/streams.hpp>

#include "cli/mcp/content.hpp"
#include "cli/streams.hpp"
#include "cli/text.hpp"
#include "host/archive/tar.hpp"
#include "host/input/both_ends.hpp"
#include "host/install/install.hpp"

namespace sandmoat::cli::mcp {
namespace {

constexpr std::size_t max_code = 1 * MiB;
constexpr std::size_t max_shown_output = 64 * KiB;
constexpr std::size_t max_shown_artifacts = 50;
constexpr std::size_t max_artifact_bytes = 6 * MiB;
constexpr std::size_t max_listed_files = 1000;

constexpr const char* descriptions = R"json({"tools": [
  {"name": "run_code", "title": "Run code",
   "description": "Runs code in a Linux sandbox, in /workspace, and returns its output and exit code. Files and background processes last from call to call; variables do not. Save results such as charts in /workspace/out.",
   "inputSchema": {"type": "object", "additionalProperties": false, "required": ["code"], "properties": {
     "code": {"type": "string"},
     "language": {"type": "string", "enum": ["python", "shell", "node"], "default": "python"},
     "timeout": {"type": "integer", "minimum": 1, "maximum": 3600, "default": 120, "description": "Seconds."}}}},
  {"name": "read_file", "title": "Read a file", "annotations": {"readOnlyHint": true},
   "description": "Returns a file of the sandbox, up to 5MiB. PNG, JPEG, GIF and WebP come as pictures.",
   "inputSchema": {"type": "object", "additionalProperties": false, "required": ["path"], "properties": {
     "path": {"type": "string", "description": "Absolute, or from /workspace."},
     "offset": {"type": "integer", "minimum": 0, "description": "The byte at which to go on in a long text."}}}},
  {"name": "write_file", "title": "Write a file", "annotations": {"idempotentHint": true},
   "description": "Makes or replaces a file in the sandbox, and the folders above it.",
   "inputSchema": {"type": "object", "additionalProperties": false, "required": ["path", "content"], "properties": {
     "path": {"type": "string", "description": "Absolute, or from /workspace."},
     "content": {"type": "string"},
     "encoding": {"type": "string", "enum": ["text", "base64"], "default": "text"}}}},
  {"name": "list_files", "title": "List a folder", "annotations": {"readOnlyHint": true},
   "description": "Lists a folder of the sandbox.",
   "inputSchema": {"type": "object", "additionalProperties": false, "properties": {
     "path": {"type": "string", "description": "Absolute, or from /workspace, which is the default."}}}},
  {"name": "get_artifacts", "title": "Fetch the artifacts", "annotations": {"readOnlyHint": true},
   "description": "Returns the files in /workspace/out: pictures as pictures, and text as text.",
   "inputSchema": {"type": "object", "additionalProperties": false, "properties": {}}}
]})json";

// One call of a tool.
struct ToolCall {
  ToolSandbox& sandbox;
  const host::Field& arguments;
  const std::stop_token& stop;
  Json content = Json::array();
  std::vector<std::string> notes;
  bool failed = false;

  std::string run() { return sandbox.living_run(notes, stop); }
  /// `take` reads the answer, and starts again if that breaks off.
  void get(const std::string& target, const std::function<void(Reader&)>& take) const {
    const Client& client = sandbox.client();
    client.retry([&] { take(*client.send_once({.method = "GET", .target = target, .stop = stop}).body); }, stop);
  }
  void put(const std::string& target, const std::string& bytes) const {
    const auto send = [&] {
      StringReader body(bytes);
      static_cast<void>(sandbox.client().send_once({"PUT", target, {}, &body, stop}));
    };
    sandbox.client().retry(send, stop);
  }
  [[nodiscard]] std::string file_path() const {
    const std::string given = arguments["path"].required(arguments["path"].text());
    std::string path = in_sandbox(unescape_path(given));
    if (path.empty() || given.ends_with('/')) arguments["path"].fail("must name a file");
    return path;
  }
};

// Each reads all of the code from stdin before it runs any.
std::vector<std::string> interpreter_of(const std::string& language) {
  // From a file, which tracebacks and `multiprocessing` read again.
  constexpr const char* python = R"(cat >"$0" && PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH} exec python3 -u "$0")";
  if (language == "python") return {"sh", "-c", python, "/tmp/sandmoat_code.py"};
  if (language == "node") return {"node", "-"};
  return {"sh", "-c", R"(command -v bash >/dev/null && exec bash -c "$0"; exec sh -c "$0")", R"sh(eval "$(cat)")sh"};
}

void follow_code(ToolCall& call, const std::string& process, const std::string& text) {
  const Client& client = call.sandbox.client();
  try {
    write_process_input(client, process, 0, text, call.stop);
    client.call("DELETE", process + "/stdin");
  } catch (const Error& error) {
    if (error.code() != code::conflict) throw;  // Otherwise it has exited, and its output says why.
  }
  const auto output = [&](const char* channel) {
    return host::both_ends(*read_process_output(client, process + channel, call.stop), max_shown_output).bytes;
  };
  auto errors = std::async(std::launch::async, output, "/stderr");
  if (const std::string out = output("/stdout"); !out.empty()) call.content.push_back(text_content(out));
  if (const std::string err = errors.get(); !err.empty()) call.content.push_back(text_content("stderr:\n" + err));
  const Json status = client.call("GET", process + "?wait=true", {}, call.stop);
  const int exit_code = status.at("exit_code");
  call.content.push_back(text_content("exit code: " + std::to_string(exit_code)));
  call.failed = exit_code != 0;
  if (status.at("timed_out") == true) call.notes.emplace_back("the code was killed at its `timeout`");
  std::ranges::move(call.sandbox.refusals_and_limits(status), std::back_inserter(call.notes));
}

void run_code(ToolCall& call) {
  call.arguments.only({"code", "language", "timeout"});
  const std::string text = call.arguments["code"].required(call.arguments["code"].text(max_code));
  const auto argv = interpreter_of(call.arguments["language"].choice({"python", "shell", "node"}).value_or("python"));
  const std::int64_t seconds = call.arguments["timeout"].integer(1, 3600).value_or(120);
  const Client& client = call.sandbox.client();
  const std::string processes = call.run() + "/processes";
  const Json started = client.call("POST", processes, {{"argv", argv}, {"timeout", seconds}, {"foreground", true}});
  const std::string process = processes + "/" + started.at("id").get<std::string>();
  const ScopeGuard removal([&] {
    try {
      client.call("DELETE", process);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): its timeout or its run's end stops it.
    }
  });
  follow_code(call, process, text);
}

void read_one_file(ToolCall& call) {
  call.arguments.only({"path", "offset"});
  const std::string path = call.file_path();
  const auto offset = static_cast<std::size_t>(call.arguments["offset"].integer(0, max_shown_file).value_or(0));
  const std::string target = call.run() + file_route(path);
  std::string bytes;
  try {
    call.get(target, [&](Reader& file) { bytes = read_all(&file, max_shown_file / MiB, quote(path)); });
  } catch (const Error& error) {
    if (error.code() != code::conflict || !std::string_view(error.what()).ends_with("to list it")) throw;
    throw Error(code::conflict, quote(path) + " is not a plain file; list_files shows what it holds");
  }
  call.content.push_back(file_content(path, bytes, offset));
}

void write_one_file(ToolCall& call) {
  call.arguments.only({"path", "content", "encoding"});
  const std::string path = call.file_path();
  const host::Field content = call.arguments["content"];
  std::optional<std::string> bytes = content.required(content.bytes(SIZE_MAX));
  if (call.arguments["encoding"].choice({"text", "base64"}) == "base64") bytes = from_base64(*bytes);
  if (!bytes) content.fail("must be padded base64, as `encoding` says");
  const std::string summary =
      "wrote " + std::to_string(bytes->size()) + " bytes to " + escape_path(absolute_path(path));
  call.put(call.run() + file_route(path), *bytes);
  call.content.push_back(text_content(summary));
}

void list_files(ToolCall& call) {
  call.arguments.only({"path"});
  const std::string path = in_sandbox(unescape_path(call.arguments["path"].text().value_or("")));
  const std::string target = call.run() + listing_route(path);
  const Json page = call.sandbox.client().call("GET", target + "?limit=" + std::to_string(max_listed_files));
  std::string text;
  for (const Json& item : page.at("items")) {
    const std::string type = item.at("type");
    text += escape_path(listed_name(item));
    text += type == "folder" ? "/\n" : "\t" + (type == "file" ? item.at("size").dump() + " bytes" : type) + "\n";
  }
  call.content.push_back(text_content(text.empty() ? "the folder is empty" : text));
  if (!page.at("next").is_null()) call.notes.emplace_back("the folder holds more; list it with run_code");
}

void show_artifacts(ToolCall& call, Reader& archive) {
  const auto entries = host::load_module<host::TarModule>().unpack(archive, UINT64_MAX);
  std::size_t count = 0;
  std::size_t room = max_artifact_bytes;
  while (const auto entry = entries->next()) {
    if (entry->kind == tree::Kind::folder) continue;
    if (++count > max_shown_artifacts) {
      call.notes.emplace_back("there are more than 50 artifacts; see list_files and read_file");
      return;
    }
    const std::string path = "out/" + entry->path;
    if (entry->kind != tree::Kind::file) {
      const bool is_link = entry->kind != tree::Kind::other;
      call.content.push_back(
          text_content(printable(path + " is left out: " + (is_link ? "a link to " : "") + entry->target)));
      call.failed = call.failed || (!is_link && entry->target != tree::special_file && !tree::is_mount(*entry));
      continue;
    }
    const bool fits = entry->size <= std::min(room, max_shown_file);
    call.content.push_back(
        text_content(escape_path(path) + ", " + std::to_string(entry->size) + (fits ? " bytes:" : " bytes: left out")));
    if (!fits || entry->size == 0) continue;
    room -= entry->size;
    call.content.push_back(file_content(path, read_all(entries.get(), max_shown_file / MiB, quote(path))));
  }
  if (count == 0) call.content.push_back(text_content("there is no file in /workspace/out"));
}

void fetch_artifacts(ToolCall& call) {
  call.arguments.only({});
  call.get(call.run() + "/artifacts?all=true", [&](Reader& archive) {
    call.content = Json::array();
    show_artifacts(call, archive);
  });
}

const std::map<std::string, void (*)(ToolCall&)>& tools() {
  static const std::map<std::string, void (*)(ToolCall&)> all{{"run_code", run_code},
                                                              {"read_file", read_one_file},
                                                              {"write_file", write_one_file},
                                                              {"list_files", list_files},
                                                              {"get_artifacts", fetch_artifacts}};
  return all;
}

}  // namespace

const Json& tool_descriptions() {
  static const Json parsed = Json::parse(descriptions);
  return parsed;
}

bool is_tool(const std::string& name) { return tools().contains(name); }

Json call_tool(ToolSandbox& sandbox, const std::string& name, const Json& arguments, const std::stop_token& stop) {
  const host::Field fields(arguments.is_null() ? Json::object() : arguments, {});
  ToolCall call{sandbox, fields, stop};
  try {
    tools().at(name)(call);
  } catch (const std::exception& error) {
    call.failed = true;
    call.notes.emplace_back(error.what());
  }
  for (const std::string& note : call.notes) call.content.push_back(text_content("sandmoat: " + note));
  return {{"content", call.content}, {"isError", call.failed}};
}

}  // namespace sandmoat::cli::mcp
