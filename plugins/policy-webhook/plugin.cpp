// Posts each question to a URL, as `{"action": ..., ...}`, and takes `{"allow": ..., "reason": ...}` for the answer.
#include <sandmoat/base64.hpp>
#include <sandmoat/grants.hpp>
#include <sandmoat/json.hpp>
#include <sandmoat/policy.hpp>
#include <sandmoat/random.hpp>
#include <sandmoat/time.hpp>
#include <sandmoat/webhook.hpp>

namespace sandmoat::policy {
namespace {

using json::Json;
using Action = PolicyQuestion::Action;

constexpr std::array action_names{"run.create", "run.update", "command", "prompt", "request"};

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }
Json or_null(const std::optional<std::int64_t>& number) { return number ? Json(*number) : Json(); }

Json describe_run(const RunFacts& run) {
  Json grants = Json::object();
  for (const ServiceGrant& grant : run.services) grants[service_name(grant.route)] = values_as<Json>(grant.parameters);
  const Json limits{{"cpu", static_cast<double>(run.resources.cpu_millis) / 1000},
                    {"memory", run.resources.memory},
                    {"disk", or_null(run.resources.disk)},
                    {"pids", or_null(run.resources.pids)}};
  return {{"id", run.id},
          {"project", run.project},
          {"template", run.template_name},
          {"harness", run.harness},
          {"task", or_null(run.task)},
          {"agent", or_null(run.agent)},
          {"created_by", run.created_by},
          {"labels", run.labels},
          {"env", run.env},
          {"limits", limits},
          {"expires_at", format_time(run.expires_at)},
          {"allow", rules_as<Json>(run.allow)},
          {"ask_hosts", run.ask_hosts},
          {"credentials", run.credentials},
          {"model", or_null(run.model)},
          {"grants", grants},
          {"from", or_null(run.from)}};
}

Json describe_command(const Command& command) {
  Json names = Json::array();
  for (const auto& [name, value] : command.env) names.push_back(name);
  return {{"argv", command.argv}, {"env", names}, {"cwd", or_null(command.cwd)}, {"terminal", command.rows > 0}};
}

bool is_utf8(const Json& text) {
  try {
    return !text.dump().empty();
  } catch (const Json::type_error&) {
    return false;
  }
}

// A body that is not text as it stands has a null `body`. A policy that searches `body` without a thought for that then
// fails, and so refuses, where it would otherwise find nothing.
Json describe_request(const OutgoingRequest& request) {
  const Url& url = request.url;
  Json described{{"method", request.method},   {"scheme", url.tls ? "https" : "http"},
                 {"host", url.server.host},    {"port", url.server.port},
                 {"path", url.path},           {"query", url.query},
                 {"headers", request.headers}, {"body", request.body}};
  if (request.headers.contains("content-encoding") || !is_utf8(described.at("body"))) {
    described["body"] = nullptr;
    described["body_base64"] = to_base64(request.body);
  }
  return described;
}

class WebhookPolicy : public PolicyHook {
 public:
  WebhookPolicy(Host& host, const Settings& settings)
      : webhook_("policy-webhook", host, settings, std::chrono::seconds(5)),
        actions_(settings.get<std::vector<std::string>>("actions").value_or(
            std::vector<std::string>(action_names.begin(), action_names.end()))) {
    const CheckedSettings checked("policy-webhook", settings);
    inspection_.hosts = settings.get<std::vector<std::string>>("hosts").value_or(inspection_.hosts);
    inspection_.max_body = settings.get<std::int64_t>("max_body").value_or(inspection_.max_body);
    if (inspection_.max_body > 32 * MiB) throw checked.fault("max_body", "must be at most 32MiB");
    if (actions_.empty() || std::ranges::any_of(actions_, [](const std::string& name) {
          return std::ranges::count(action_names, name) == 0;
        })) {
      throw checked.fault("actions", "must have some of " + join({action_names.begin(), action_names.end()}, ", "));
    }
    if (!inspection_.hosts.empty() && std::ranges::count(actions_, "request") == 0) {
      throw checked.fault("hosts", "needs `request` among the `actions`");
    }
  }

  [[nodiscard]] Inspection inspection() const override { return inspection_; }
  void start(HttpClient& client) override { client_ = &client; }

  PolicyVerdict decide(const PolicyQuestion& question, const std::stop_token& stop) override {
    const std::string action = action_names.at(static_cast<std::size_t>(question.action));
    if (std::ranges::count(actions_, action) == 0) return {.allow = true};
    Json asked{{"action", action}, {"actor", question.actor}, {"run", describe_run(question.run)}};
    if (question.action == Action::command) asked["command"] = describe_command(question.command);
    if (question.action == Action::prompt) asked["prompt"] = question.prompt;
    if (question.action == Action::request) asked["request"] = describe_request(question.request);

    const std::string text = webhook_.post(*client_, random_name("question-"), json::write(asked), stop);
    const Json answer = json::parse(text, code::unavailable, "its answer");
    const Json& allow = json::member(answer, "allow");
    if (!allow.is_boolean()) throw Error(code::unavailable, "its answer has no `allow` that is true or false");
    return {allow.get<bool>(), json::text_in(answer, "reason")};
  }

 private:
  Webhook webhook_;
  std::vector<std::string> actions_;
  Inspection inspection_;
  HttpClient* client_ = nullptr;
};

constexpr std::array settings{
    Webhook::url_setting,
    Setting{"hosts", SettingType::texts, "The hosts whose outgoing requests it also sees."},
    Setting{"actions", SettingType::texts, "What it is asked about. Default: everything."},
    Setting{"max_body", SettingType::size, "A request to those hosts with a larger body is refused. Default: 4MiB."},
    Webhook::token_setting,
    Webhook::signing_key_setting,
    Setting{"timeout", SettingType::duration, "No answer within this time is a refusal. Default: 5s."},
};

}  // namespace
}  // namespace sandmoat::policy

const sandmoat::Descriptor sandmoat_plugin{
    .kind = sandmoat::PolicyHook::kind,
    .name = "policy-webhook",
    .version = SANDMOAT_VERSION,
    .summary = "Asks a URL before runs, commands, prompts and outgoing requests",
    .settings = sandmoat::policy::settings,
    .create = sandmoat::construct<sandmoat::policy::WebhookPolicy>,
};
