#include "tool_calls.hpp"

#include <sandmoat/text.hpp>

#include "launch.hpp"

namespace sandmoat::acp {
namespace {

using json::member;
using json::text_in;

// A command says how it went at its end, and the host would keep only the start of too long a text.
constexpr std::size_t max_output = 250 * KiB;

void keep_the_end(std::string& text) {
  if (text.size() > max_output) text.replace(0, text.size() - max_output, "[The start is left out.]\n");
}

// Agents put a command's output between Markdown's fences.
std::string without_fences(const std::string& text) {
  const std::size_t first_line = text.find('\n');
  const std::string_view whole = trim(text);
  if (!text.starts_with("```") || !whole.ends_with("\n```")) return text;
  return text.substr(first_line + 1, whole.size() - 3 - (first_line + 1));
}

// The name of the connector's tool that `update` is about, if it has all the signs of one.
std::string tool_of(const std::string& connector, const Json& update, const std::vector<Sign>& signs) {
  std::string tool;
  for (const Sign& sign : signs) {
    const std::string found = sign.found_in(update);
    const std::string form = fill_in(sign.text, {{"connector", connector}});
    const std::size_t hole = form.find("{tool}");
    if (hole == std::string::npos) {
      if (found != form) return "";
      continue;
    }
    const std::string after = form.substr(hole + std::strlen("{tool}"));
    if (found.size() <= hole + after.size() || !found.starts_with(form.substr(0, hole)) || !found.ends_with(after)) {
      return "";
    }
    tool = found.substr(hole, std::min<std::size_t>(found.size() - hole - after.size(), 256));
  }
  std::ranges::replace_if(tool, [](unsigned char c) { return c > 127 || (std::isalnum(c) == 0 && c != '-'); }, '_');
  return tool;
}

// The protocol tells neither writing from editing, nor a search for names from one for contents.
std::vector<std::string> policy_names(const std::string& kind) {
  if (kind == "execute") return {"bash"};
  if (kind == "read") return {"read"};
  if (kind == "edit" || kind == "delete" || kind == "move") return {"edit", "write"};
  if (kind == "search") return {"grep", "glob"};
  if (kind == "fetch") return {"webfetch"};
  return {"*"};
}

}  // namespace

void CallReport::merge(const Json& update, const Options& options, const std::vector<std::string>& connectors) {
  for (const std::string& connector : connectors) {
    const std::string tool = tool_of(connector, update, options.connector_signs);
    if (!tool.empty()) connector_tool = join({"connector", connector, tool}, ":");
  }
  for (auto [key, text] : {std::pair{"kind", &kind}, {"name", &name}, {"title", &title}, {"status", &status}}) {
    if (member(update, key).is_string()) *text = text_in(update, key).substr(0, max_text);
  }
  if (const Json& raw = member(update, "rawInput"); !raw.empty()) input = json::write(raw).substr(0, max_text);
  std::string text;
  Json diffs = Json::array();
  for (const Json& part : member(update, "content")) {
    text += without_fences(text_in(member(part, "content"), "text"));
    if (text_in(part, "type") != "diff") continue;
    diffs.push_back(
        {{"path", text_in(part, "path")}, {"old", text_in(part, "oldText")}, {"new", text_in(part, "newText")}});
  }
  if (!diffs.empty()) changes = json::write({{"file_path", diffs[0]["path"]}, {"changes", diffs}}).substr(0, max_text);
  // What comes with earlier updates describes the call, and is not its result.
  if (status == "completed" || status == "failed") {
    const Json& raw = member(update, "rawOutput");
    if (text.empty() && !raw.empty()) text = raw.is_string() ? raw.get<std::string>() : json::write(raw);
    output = std::move(text);
    keep_the_end(output);
  }
  for (const char* extension : {"terminal_output", "terminal_output_delta"}) {
    terminal_output += text_in(member(member(update, "_meta"), extension), "data");
  }
  if (terminal_output.size() > 2 * max_output) keep_the_end(terminal_output);
}

std::string CallReport::result() const {
  if (terminal_output.empty()) return output;
  std::string end = terminal_output;
  keep_the_end(end);
  return end;
}

std::size_t CallReport::size() const {
  std::size_t sum = 0;
  for (const std::string* text : {&kind, &name, &title, &status, &input, &changes, &output, &terminal_output}) {
    sum += text->size();
  }
  return sum;
}

ToolCall CallReport::as_call(const std::string& id) const {
  ToolCall call{.id = id, .input = input.empty() ? changes : input, .governed_by = policy_names(kind)};
  if (!connector_tool.empty()) call.governed_by = {connector_tool};
  call.tool = call.governed_by.front();
  if (call.tool == "*") call.tool = (name.empty() ? title : name).substr(0, 256);
  if (call.input.empty()) call.input = json::write({{call.tool == "bash" ? "command" : "title", title}});
  return call;
}

}  // namespace sandmoat::acp
