#include "cli/mcp/tool_sandbox.hpp"

#include "cli/agent_model.hpp"
#include "cli/changes/leftovers.hpp"
#include "cli/refusals.hpp"
#include "cli/requests.hpp"
#include "cli/run_report.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"

namespace sandmoat::cli::mcp {

ToolSandbox::ToolSandbox(const OwnedRunOptions& options, const std::stop_token& stop)
    : bundle_path_(options.results.bundle),
      request_(create_request(options.settings)),
      inputs_(read_inputs(options.inputs)),
      output_(open_output(options.results.out)),
      commits_(std::make_unique<Commits>(bundle_path_, inputs_)),
      client_(options.connection_for(host::Purpose::command), Reach::embedded,
              [&](host::Config& config) { provide_model({}, options.settings, request_, config); }) {
  client_.prepare(request_, stop);
  start_run(stop);  // Start it now, so that a wrong flag is reported to the operator and not to the agent.
}

void ToolSandbox::start_run(const std::stop_token& stop) {
  if (!commits_) {
    // A new sandbox starts from the inputs again, so its bundle must not replace the one before.
    std::optional<std::string> numbered = bundle_path_;
    if (numbered) *numbered += "." + std::to_string(runs_ended_ + 1);
    commits_ = std::make_unique<Commits>(numbered, inputs_);
  }
  auto made = std::make_unique<OwnedRun>(client_, request_);
  if (request_.contains("from")) require_no_saved_repository(client_, made->id(), inputs_);
  for (const Input& input : inputs_) commits_->note(copy_in(client_, made->id(), input, stop));
  made->mark_prepared();
  run_ = std::move(made);
  questions_.emplace(client_, run_->first_record(), HostQuestions::Terminal::another_programs);
  refusals_seen_ = 0;
  limits_seen_ = Json::array();
}

std::string ToolSandbox::living_run(std::vector<std::string>& notes, const std::stop_token& stop) {
  release_if_ended();
  if (!run_) start_run(stop);
  if (!last_ending_.empty()) {
    notes.push_back("this is a new sandbox: the last one ended (" + std::exchange(last_ending_, "") +
                    (resumed_ ? "), and its processes are gone, but its files were restored"
                              : "), and its files and processes are gone"));
  }
  return run_path(run_->id());
}

void ToolSandbox::release_if_ended() {
  if (!run_) return;
  const Json record = client_.call("GET", run_path(run_->id()));
  if (record.at("end_reason").is_null()) return;
  last_ending_ = record.at("end_reason");
  // The next run gets only the tokens that are left, or code could renew its budget by killing its sandbox.
  if (request_.contains("max_tokens")) {
    const Json& usage = record.at("usage");
    const auto used = usage.at("input_tokens").get<std::int64_t>() + usage.at("output_tokens").get<std::int64_t>();
    request_["max_tokens"] = std::max<std::int64_t>(request_.at("max_tokens").get<std::int64_t>() - used, 0);
  }
  finish();
}

bool ToolSandbox::finish() {
  questions_.reset();
  const auto leaving = std::exchange(run_, nullptr);
  if (!leaving) return !lost_artifacts_;
  const std::string run = leaving->id();
  const auto commits = std::exchange(commits_, nullptr);
  ++runs_ended_;
  bool saved = true;
  const auto save = [&](const char* what, const std::function<void()>& step) {
    try {
      client_.call("DELETE", run_path(run) + "/processes");
      step();
    } catch (const Error& error) {
      say(std::string("cannot save the ") + what + ": " + error.what());
      saved = false;
    }
  };
  if (output_) save("artifacts", [&] { copy_artifacts(client_, run, output_, {}); });
  if (commits->wanted()) save("commits", [&] { commits->collect(client_, run, false, {}); });
  commits->close();
  if_still_readable([&] {
    if (request_.contains("save")) return;
    if (!output_ && !fills_out(inputs_)) name_artifacts(client_, run, {});
    if (!commits->wanted()) commits->collect(client_, run, false, {});
  });
  if (!saved) leaving->keep_for_results();
  resumed_ = leaving->end() && request_.contains("save") && !leaving->save_failed();
  // The next sandbox goes on from there, or its own snapshot would take the name from this one's work.
  if (resumed_) {
    request_["from"] = request_.at("save");
    inputs_.clear();
  }
  lost_artifacts_ = lost_artifacts_ || !saved || leaving->save_failed();
  return !lost_artifacts_;
}

std::vector<std::string> ToolSandbox::refusals_and_limits(const Json& process) {
  std::vector<std::string> lines = describe_refusals(client_, run_->id(), refusals_seen_);
  if (process.contains("unfinished")) lines.push_back("still at work after the code exited: " + left_running(process));
  const Json record = client_.call("GET", run_path(run_->id()));
  std::ranges::move(limit_lines(record, limits_seen_, process), std::back_inserter(lines));
  limits_seen_ = record.at("usage").at("limits_reached");
  if (!record.at("end_reason").is_null()) {
    lines.push_back("the sandbox has ended (" + record.at("end_reason").get<std::string>() + ")");
  }
  return lines;
}

std::string ToolSandbox::grants() const {
  const auto hosts = request_.value("allow", std::vector<std::string>());
  return "The network is closed, but for the hosts that the operator allowed" +
         (hosts.empty() ? ", if any." : ", among them " + join(hosts, ", ") + ".");
}

}  // namespace sandmoat::cli::mcp
