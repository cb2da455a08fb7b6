#include "host/control/policies.hpp"

#include "core/failures.hpp"
#include "core/grants.hpp"
#include "core/rules.hpp"
#include "host/input/quantity.hpp"
#include "host/input/rules.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

using Action = PolicyQuestion::Action;

constexpr std::chrono::seconds longest_decision{60};
constexpr std::size_t longest_reason = 1000;

PolicyQuestion question_about(Action action, const std::string& actor, const core::Run& run) {
  PolicyQuestion question{.action = action, .actor = actor};
  RunFacts& facts = question.run;
  facts.id = run.id;
  facts.project = run.project;
  facts.template_name = run.template_name;
  facts.harness = run.harness;
  facts.task = run.task;
  facts.agent = run.agent;
  facts.created_by = run.created_by;
  facts.labels = run.labels;
  facts.env = run.env;
  facts.resources = run.resources;
  facts.expires_at = run.expires_at;
  facts.allow = run.template_allow;
  facts.allow.insert(facts.allow.end(), run.allow.begin(), run.allow.end());
  facts.ask_hosts = run.ask_hosts;
  facts.credentials = run.credentials;
  for (const core::OwnCredential& own : run.own_credentials) {
    facts.credentials.push_back(own.name);
    facts.allow.insert(facts.allow.end(), own.hosts.begin(), own.hosts.end());
  }
  facts.model = run.model;
  for (const ServiceGrant& grant : run.services) facts.services.push_back({grant.route, grant.parameters});
  facts.from = run.from.snapshot;
  return question;
}

bool only_takes_away(const core::Run& before, const core::Run& after) {
  const auto had_all = [](const auto& earlier, const auto& later) {
    return std::ranges::all_of(later, [&](const auto& one) { return std::ranges::count(earlier, one) > 0; });
  };
  return had_all(before.credentials, after.credentials) && had_all(before.own_credentials, after.own_credentials) &&
         after.resources.cpu_millis <= before.resources.cpu_millis &&
         after.resources.memory <= before.resources.memory && after.expires_at <= before.expires_at &&
         std::ranges::all_of(after.allow, [&](const Rule& rule) { return core::is_within(rule, before.allow); });
}

}  // namespace

Policies::Entry::Entry(std::string its_name, std::unique_ptr<PolicyHook> its_hook)
    : name(std::move(its_name)), hook(std::move(its_hook)) {
  const Inspection wanted = hook->inspection();
  for (const std::string& text : wanted.hosts) {
    const Rule rule = read_host_pattern(text, Field()["plugin"][name]["hosts"]);
    hosts.push_back({rule.host, rule.port});
  }
  max_body = wanted.max_body;
  if (max_body < 0 || max_body > 32 * MiB) {
    throw Error(code::invalid, "the policy " + name + " can inspect bodies of at most 32MiB");
  }
}

void Policies::add(Entry entry, HttpClient& client) {
  entry.hook->start(client);
  entries_.push_back(std::move(entry));
}

void Policies::name_inspected_hosts(core::Policy& policy) const {
  policy.inspected.clear();
  policy.max_inspected_body = 0;
  for (const Entry& entry : entries_) {
    policy.inspected.insert(policy.inspected.end(), entry.hosts.begin(), entry.hosts.end());
    if (!entry.hosts.empty()) policy.max_inspected_body = std::max(policy.max_inspected_body, entry.max_body);
  }
}

void Policies::check_new_run(const core::Run& run) const {
  if (!empty()) require(question_about(Action::create_run, run.created_by, run));
}

void Policies::check_change(const std::string& actor, const core::Run& before, const core::Run& after) const {
  if (!only_takes_away(before, after)) require(question_about(Action::update_run, actor, after));
}

void Policies::check_command(const std::string& actor, const core::Run& run, const Command& command) const {
  if (empty()) return;
  PolicyQuestion question = question_about(Action::command, actor, run);
  question.command = command;
  for (auto& [name, value] : question.command.env) value.clear();
  require(question);
}

void Policies::check_prompt(const std::string& actor, const core::Run& run, std::string_view prompt) const {
  if (empty()) return;
  PolicyQuestion question = question_about(Action::prompt, actor, run);
  question.prompt = prompt;
  require(question);
}

std::optional<std::string> Policies::inspect(const core::Run& run, const OutgoingRequest& request,
                                             const std::stop_token& stop) const {
  PolicyQuestion question = question_about(Action::request, run.id, run);
  question.request = request;
  for (const Entry& entry : entries_) {
    if (!is_inspected(core::matcher(), entry.hosts, request.url.server)) continue;
    if (std::ssize(request.body) > entry.max_body) {
      return "the policy " + entry.name + " takes bodies of at most " + format_size(entry.max_body);
    }
    if (auto refusal = ask(entry, question, stop)) return refusal;
  }
  return std::nullopt;
}

void Policies::require(const PolicyQuestion& question) const {
  for (const Entry& entry : entries_) {
    if (const auto refusal = ask(entry, question, {})) throw Error(code::forbidden, *refusal);
  }
}

std::optional<std::string> Policies::ask(const Entry& entry, const PolicyQuestion& question,
                                         const std::stop_token& stop) const {
  const std::stop_source giving_up;
  const auto give_up = [giving_up] { giving_up.request_stop(); };
  const std::stop_callback on_stop(stop, give_up);
  const ScopeGuard timer = workers_.lane(Pool::timers, "").after(longest_decision, give_up);
  PolicyVerdict verdict;
  auto failure = core::error_from([&] { verdict = entry.hook->decide(question, giving_up.get_token()); });
  if (!failure && giving_up.stop_requested()) failure = Error(code::unavailable, "its answer came too late");

  const char* outcome = verdict.allow ? "allowed" : "refused";
  host_.count("policy_decisions", {{"policy", entry.name}, {"result", failure ? "failed" : outcome}}, 1);
  const std::string subject = "the policy " + entry.name;
  if (failure) {
    if (!stop.stop_requested()) host_.log(LogLevel::warning, subject + " gave no clear answer: " + failure->what());
    return subject + " gave no clear answer in time, which counts as a refusal; the server's log says why";
  }
  if (verdict.allow) return std::nullopt;
  return subject + " refuses" +
         (verdict.reason.empty() ? "" : ": " + printable(verdict.reason.substr(0, longest_reason)));
}

}  // namespace sandmoat::host
