#include "cli/requests.hpp"

#include <cstdlib>
#include <set>

#include <sandmoat/digest.hpp>
#include <sandmoat/time.hpp>

#include "cli/text.hpp"
#include "host/input/environment.hpp"
#include "host/input/rules.hpp"
#include "host/input/shapes.hpp"
#include "host/input/snapshot_names.hpp"

namespace sandmoat::cli {
namespace {

void set_if_given(Json& object, const char* name, const std::optional<std::string>& text) {
  if (text) object[name] = *text;
}

// Text that is no number stays text, so that the check of the value can quote it.
Json number_or_text(const std::string& text) {
  const auto number = whole_number(text);
  return number ? Json(*number) : Json(text);
}

// Puts `--` before each member's name, so that the host's own checks name the flag in their messages.
host::Field as_flags(const Json& object) {
  Json flags = Json::object();
  for (const auto& member : object.items()) flags["--" + member.key()] = member.value();
  return {flags, {}};
}

// Turns each K=V that was given to `flag` into a member.
Json read_pairs(const std::string& flag, const std::vector<std::string>& pairs) {
  Json object = Json::object();
  for (const auto& pair : pairs) {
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

// The name depends on the host alone, so that a later `--token` for that host replaces this one.
Json token_credential(const std::string& flag) {
  const std::size_t equals = flag.find('=');
  const std::string variable = equals == std::string::npos ? "" : flag.substr(equals + 1);
  // No message shows what follows the sign, since that may be the token itself.
  if (variable.empty()) throw Error(code::invalid, "`--token` must be HOST[:PORT]=VARIABLE");
  const std::string hostname = flag.substr(0, equals);
  const Rule rule = host::read_rules(as_flags({{"token", Json::array({hostname})}})["--token"]).front();
  const std::string value(trim(host::variable(variable.c_str())));
  if (value.empty()) {
    throw Error(code::invalid, "`--token` for " + quote(hostname) +
                                   " must end in the name of a variable that holds the token, and is exported");
  }
  return {{"name", "token-" + sha256_hex(entry_text(rule)).substr(0, 8)},
          {"hosts", Json::array({hostname})},
          {"prefix", "Bearer "},
          {"value", value}};
}

// `fixed_limits` are those that only a new run can be given.
Json limits_and_hosts(const ChangeableSettings& settings, const Json& fixed_limits) {
  Json limits = Json::object();
  set_if_given(limits, "cpu", settings.cpu);
  set_if_given(limits, "memory", settings.memory);
  limits.update(fixed_limits);
  set_if_given(limits, "deadline", settings.deadline);
  host::read_limits(as_flags(limits), "--");
  Json request = Json::object();
  if (!limits.empty()) request["limits"] = limits;
  if (!settings.allow.empty()) {
    const bool clears = settings.allow == std::vector<std::string>{""};
    request["allow"] = clears ? Json::array() : Json(settings.allow);
    host::read_rules(as_flags(request)["--allow"]);
  }
  std::set<std::string> names;
  for (const std::string& token : settings.tokens) {
    const Json credential = token_credential(token);
    if (!names.insert(credential.at("name")).second) {
      throw Error(code::invalid, "`--token` names " + quote(token.substr(0, token.find('='))) + " twice");
    }
    request["credentials"].push_back(credential);
  }
  return request;
}

}  // namespace

Json update_request(const ChangeableSettings& settings) { return limits_and_hosts(settings, Json::object()); }

Json create_request(const RunSettings& settings) {
  Json fixed_limits = Json::object();
  set_if_given(fixed_limits, "disk", settings.disk);
  if (settings.pids) fixed_limits["pids"] = number_or_text(*settings.pids);
  Json request = limits_and_hosts(settings.changeable, fixed_limits);
  set_if_given(request, "template", settings.template_name);
  set_if_given(request, "harness", settings.harness);
  set_if_given(request, "project", settings.project);
  set_if_given(request, "task", settings.task);
  set_if_given(request, "agent", settings.agent);
  set_if_given(request, "model", settings.model);
  set_if_given(request, "drive", settings.drive);
  set_if_given(request, "from", settings.from);
  set_if_given(request, "save", settings.save);
  static_cast<void>(as_flags(request)["--from"].name());
  host::read_snapshot_name(as_flags(request)["--save"]);
  if (settings.ask_hosts) request["ask_hosts"] = true;
  request["connectors"] = settings.connectors;
  request["search"] = settings.search;
  request["services"] = Json::array();
  for (const std::string& service : settings.services) host::add_service_flag(request, service);
  host::read_service_request({request, {}});
  for (const std::string& name : settings.credentials) request["credentials"].push_back(name);
  if (settings.max_tokens) {
    const host::Field given = as_flags({{"max-tokens", number_or_text(*settings.max_tokens)}});
    if (const auto budget = given["--max-tokens"].integer(0, host::max_count)) request["max_tokens"] = *budget;
  }
  request["env"] = read_pairs("--env", settings.env);
  request["tools"] = read_pairs("--tool", settings.tools);
  for (const auto& tool : request["tools"].items()) host::read_tools(as_flags({{"tool " + tool.key(), tool.value()}}));
  request["labels"] = read_pairs("--label", settings.labels);
  return request;
}

Json process_request(const ProcessOptions& options, const std::vector<std::string>& argv,
                     const std::optional<std::string>& timeout) {
  Json request = Json::object();
  set_if_given(request, "cwd", options.cwd);
  set_if_given(request, "timeout", timeout);
  static_cast<void>(as_flags(request)["--timeout"].duration(Duration(1), core::longest_life));
  request["argv"] = argv;
  request["env"] = read_pairs("--env", options.env);
  return request;
}

std::optional<std::string> as_time(const std::optional<std::string>& text) {
  const auto ago = text ? parse_duration(*text) : std::nullopt;
  return ago ? format_time(system_now() - *ago) : text;
}

std::optional<Duration> read_drain_timeout(const std::string& flag, const std::optional<std::string>& text) {
  if (!text) return std::nullopt;
  return host::Field({{flag, *text}}, {})[flag].duration(Duration(), core::longest_life);
}

}  // namespace sandmoat::cli
