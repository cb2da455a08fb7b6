#include <sandmoat/policy.hpp>

#include "broken_server.hpp"

namespace sandmoat::conformance {
namespace {

// One question for each action, with `text` wherever a caller or a sandbox chooses. It must outlive them.
std::vector<PolicyQuestion> questions_with(const std::string& text) {
  using Action = PolicyQuestion::Action;
  PolicyQuestion question;
  question.actor = "admin";
  question.run.id = unique("run");
  question.run.project = "check";
  question.run.task = text;
  question.run.labels[text] = text;
  question.command.argv = {text, text};
  question.prompt = text;
  question.request.method = "POST";
  question.request.url.server = {"a.test", 80};
  question.request.url.path = "/";
  question.request.headers["x-check"] = text;
  question.request.body = text;
  std::vector<PolicyQuestion> all;
  for (const Action action :
       {Action::create_run, Action::update_run, Action::command, Action::prompt, Action::request}) {
    all.push_back(question);
    all.back().action = action;
  }
  return all;
}

}  // namespace

void examine_policy(Examiner& examiner) {
  using Fault = BrokenServer::Fault;
  const std::string plain = "check";
  const auto faults = {Fault::down, Fault::error, Fault::wrong_page};
  if (!examiner.promise("it starts while its server fails",
                        [&] { with_each_fault<PolicyHook>(examiner, faults, [](auto&, auto&) {}); })) {
    return;
  }
  examiner.promise("it names valid hosts, and a limit of at most 32 MiB, without being started", [&] {
    const Inspection inspection = make<PolicyHook>(examiner)->inspection();
    require(inspection.max_body >= 0 && inspection.max_body <= 32 * MiB, "its limit is out of range");
    for (const std::string& host : inspection.hosts) {
      require(examiner.host().matcher().parse_host_port(host.substr(host.starts_with("*.") ? 2 : 0)).has_value(),
              "'" + host + "' is not a host");
    }
  });
  examiner.promise("it answers or throws `Error` for every action and for hostile text, to many callers at once", [&] {
    with_each_fault<PolicyHook>(examiner, {Fault::down}, [](PolicyHook& plugin, BrokenServer& /*server*/) {
      at_once(crowd, [&](int) {
        for (const std::string& text : {std::string(), std::string("\xff\0\"\r\n{", 6), std::string(100'000, '[')}) {
          for (const PolicyQuestion& question : questions_with(text)) failure_of([&] { plugin.decide(question, {}); });
        }
        return true;
      });
    });
  });
  examiner.promise("it allows nothing about which its server gave no proper answer", [&] {
    with_each_fault<PolicyHook>(examiner, faults, [&](PolicyHook& plugin, BrokenServer& server) {
      for (const PolicyQuestion& question : questions_with(plain)) {
        const int before = server.calls;
        PolicyVerdict verdict;
        failure_of([&] { verdict = plugin.decide(question, {}); });
        require(server.calls == before || !verdict.allow, "it allowed");
      }
    });
  });
  examiner.promise("it gives up promptly when it is stopped", [&] {
    with_each_fault<PolicyHook>(examiner, {Fault::silent}, [&](PolicyHook& plugin, BrokenServer& /*server*/) {
      for (const PolicyQuestion& question : questions_with(plain)) {
        require_stoppable([&](const std::stop_token& stop) { plugin.decide(question, stop); });
      }
    });
  });
}

}  // namespace sandmoat::conformance
