#include "cli/requests.hpp"

#include <cstdlib>

#include "host/input/rules.hpp"
#include "host/input/shapes.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host::cli {
namespace {

// Copies `--name` to `name`, for each that was given.
Json take(const Options& options, std::initializer_list<std::string> names) {
  Json object = Json::object();
  for (const auto& name : names) {
    const auto text = options.value("--" + name);
    if (!text) continue;
    const auto number = name == "pids" || name == "max-tokens" ? whole_number(*text) : std::nullopt;
    object[name] = number ? Json(*number) : Json(*text);
  }
  return object;
}

Field as_flags(const Json& object) {
  Json flags = Json::object();
  for (const auto& member : object.items()) flags["--" + member.key()] = member.value();
  return {flags, {}};
}

Json pairs(const Options& options, const std::string& flag) {
  Json object = Json::object();
  for (const auto& pair : options.list(flag)) {
    const std::size_t equals = pair.find('=');
    const char* inherited = flag == "--env" ? std::getenv(pair.c_str()) : nullptr;
    if (equals != std::string::npos) {
      object[pair.substr(0, equals)] = pair.substr(equals + 1);
    } else if (inherited != nullptr) {
      object[pair] = inherited;
    } else {
      throw Error(code::invalid, "`" + flag + "` must be K=V" + (flag == "--env" ? " or a variable that is set" : "") +
                                     ", not " + quote(pair));
    }
  }
  return object;
}

}  // namespace

Json update_request(const Options& options) {
  const Json limits = take(options, {"cpu", "memory", "disk", "pids", "deadline"});
  read_limits(as_flags(limits), "--");
  Json request = Json::object();
  if (!limits.empty()) request["limits"] = limits;
  if (auto hosts = options.list("--allow"); !hosts.empty()) {
    if (hosts == std::vector<std::string>{""}) hosts.clear();
    request["allow"] = hosts;
    read_rules(as_flags(request)["--allow"]);
  }
  return request;
}

Json create_request(const Options& options) {
  Json request = update_request(options);
  request.update(take(options, {"template", "project", "task", "agent", "model", "drive"}));
  request["connectors"] = options.list("--connector");
  request["search"] = options.search;
  request["services"] = options.list("--service");
  read_service_request({request, {}});
  request["credentials"] = options.list("--credential");
  if (const auto budget = as_flags(take(options, {"max-tokens"}))["--max-tokens"].integer(0, max_count)) {
    request["max_tokens"] = *budget;
  }
  request["env"] = pairs(options, "--env");
  request["tools"] = pairs(options, "--tool");
  for (const auto& tool : request["tools"].items()) read_tools(as_flags({{"tool " + tool.key(), tool.value()}}));
  request["labels"] = pairs(options, "--label");
  return request;
}

Json process_request(const Options& options, const std::vector<std::string>& argv) {
  Json request = take(options, {"cwd", "timeout"});
  static_cast<void>(as_flags(request)["--timeout"].duration(Duration(1), core::longest_life));
  request["argv"] = argv;
  request["env"] = pairs(options, "--env");
  return request;
}

}  // namespace sandmoat::host::cli
