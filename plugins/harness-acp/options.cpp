#include "options.hpp"

#include <filesystem>

#include <sandmoat/model_apis.hpp>
#include <sandmoat/text.hpp>

#include "launch.hpp"

namespace sandmoat::acp {
namespace {

namespace fs = std::filesystem;
using Texts = std::vector<std::string>;

Error bad_setting(const std::string& key, const std::string& problem) {
  return {code::invalid, "the harness-acp setting `" + key + "` " + problem};
}

std::pair<std::string, std::string> split_at_equals(const std::string& key, const std::string& text) {
  const std::size_t equals = text.find('=');
  if (equals == std::string::npos) throw bad_setting(key, "must have a `=` in '" + text + "'");
  return {text.substr(0, equals), text.substr(equals + 1)};
}

Sign read_sign(const std::string& key, const std::string& given) {
  const auto [pointer, text] = split_at_equals(key, given);
  try {
    if (!text.empty()) return {Json::json_pointer(pointer), text};
  } catch (const Json::exception&) {  // NOLINT(bugprone-empty-catch): it gets the same message.
  }
  throw bad_setting(key, "must be a JSON pointer and a text, such as /_meta/status=failed");
}

std::string path_in_home(const std::string& key, const std::string& text) {
  const fs::path path = fs::path(text).lexically_normal();
  if (!path.has_filename() || path.is_absolute() || *path.begin() == ".." || path == ".") {
    throw bad_setting(key, "must be a path within the agent's home folder, not '" + text + "'");
  }
  return path;
}

// A folder that is missing is left out, since the agent may be in the sandbox's image.
Files find_folders(const Texts& folders, const Host& host, Texts& missing) {
  Files found;
  for (std::size_t index = 0; index < folders.size() && !host.sandboxes_are_remote(); ++index) {
    const fs::path given = fs::path(host.helper_dir()) / folders[index];
    std::error_code failure;
    const fs::path path = fs::canonical(given, failure);
    if (failure) {
      missing.push_back(given);
    } else {
      found["agent-" + std::to_string(index)] = path;
    }
  }
  return found;
}

}  // namespace

Options::Options(const Settings& settings, const Host& host)
    : name(settings.get<std::string>("name").value_or("agent")),
      command(settings.get<Texts>("command").value_or(Texts())),
      terminal_command(settings.get<Texts>("terminal_command").value_or(Texts())),
      folders(find_folders(settings.get<Texts>("folders").value_or(Texts()), host, missing_folders)),
      own_home(settings.get<bool>("own_home").value_or(false)),
      mode(settings.get<std::string>("mode").value_or("")),
      asks(settings.get<Texts>("asks").value_or(Texts())),
      opening_prompt(settings.get<std::string>("opening_prompt").value_or("")),
      timeout(settings.get<std::int64_t>("timeout").value_or(15 * 60 * 1000)) {
  if (command.empty()) throw bad_setting("command", "must name a program");
  if (name.empty() || name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") != std::string::npos) {
    throw bad_setting("name", "must be of lower-case letters, digits and dashes");
  }
  if (timeout < std::chrono::seconds(1)) throw bad_setting("timeout", "must be at least 1s");
  if (const auto given = settings.get<std::string>("api")) {
    const ModelApi* known = find_model_api(*given);
    if (known == nullptr) throw bad_setting("api", "must be openai, anthropic or gemini");
    api = known->api;
  }
  for (const char* key : {"base_env", "env"}) {
    for (const std::string& pair : settings.get<Texts>(key).value_or(Texts())) {
      const auto [variable, value] = split_at_equals(key, pair);
      if (!is_shell_name(variable))
        throw bad_setting(key, "cannot set '" + variable + "', which is no variable's name");
      env[variable] = value;
    }
  }
  for (const Settings& file : settings.tables("files")) {
    files[path_in_home("files", file.get<std::string>("path").value_or(""))] =
        file.get<std::string>("text").value_or("");
  }
  for (const std::string& path : settings.get<Texts>("keep").value_or(Texts()))
    keep.push_back(path_in_home("keep", path));
  if (!own_home && !(files.empty() && keep.empty())) throw bad_setting("own_home", "is needed for `files` and `keep`");
  if (const auto text = settings.get<std::string>("session_meta")) {
    session_meta = json::parse(*text, code::invalid, "the harness-acp setting `session_meta`");
    if (!session_meta.is_object()) throw bad_setting("session_meta", "must be a JSON object");
  }
  for (const std::string& tool : asks) {
    if (std::ranges::count(tool_names, tool) > 0) continue;
    throw bad_setting("asks",
                      "has '" + tool + "', which is none of " + join({tool_names.begin(), tool_names.end()}, ", "));
  }
  if (asks_before("edit") != asks_before("write") || asks_before("glob") != asks_before("grep")) {
    throw bad_setting("asks", "must have edit together with write, and glob together with grep");
  }
  std::string holes;
  for (const std::string& text : settings.get<Texts>("connector_signs").value_or(Texts())) {
    holes += connector_signs.emplace_back(read_sign("connector_signs", text)).text;
  }
  const bool names_both = holes.find("{connector}") != std::string::npos && holes.find("{tool}") != std::string::npos;
  if (!names_both && (asks_before("connector") || !connector_signs.empty())) {
    throw bad_setting("connector_signs", "must have both {connector} and {tool} in it");
  }
  if (const auto text = settings.get<std::string>("failure_sign")) failure_sign = read_sign("failure_sign", *text);
  if (const auto text = settings.get<std::string>("retry_sign")) retry_sign = read_sign("retry_sign", *text);
}

std::string Sign::found_in(const Json& message) const {
  try {
    if (!message.contains(place)) return "";
    const Json& found = message.at(place);
    if (found.is_boolean()) return found.dump();
    return found.is_string() ? found.get<std::string>() : "";
  } catch (const Json::exception&) {
    return "";
  }
}

}  // namespace sandmoat::acp
