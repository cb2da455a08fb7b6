#include "cli/one_shot_run.hpp"

#include "cli/approvals.hpp"
#include "cli/changes/leftovers.hpp"
#include "cli/owned_run.hpp"
#include "cli/refusals.hpp"
#include "cli/requests.hpp"
#include "cli/run_report.hpp"
#include "cli/terminal.hpp"

namespace sandmoat::cli {

OneShotRun::OneShotRun(const OwnedRunOptions& options)
    : request(create_request(options.settings)),
      inputs_(read_inputs(options.inputs)),
      output_(open_output(options.results.out)),
      changes_(options.results, inputs_),
      commits_(options.results.bundle, inputs_),
      exit_guard_(interruption, [this] {
        changes_.close();
        commits_.close();
      }) {
  changes_.take_baseline(interruption.token());
}

int OneShotRun::perform(const Client& client, const std::function<int(const std::string& run)>& work) {
  std::unique_ptr<OwnedRun> made;
  try {
    client.prepare(request, interruption.token());
  } catch (const Error&) {
    if (const auto status = interruption.status()) return *status;
    throw;
  }
  try {
    made = std::make_unique<OwnedRun>(client, request);
  } catch (const RunFailure& failure) {
    if (failure.code() != code::run_ended) throw;
    const Json ended = await_ending(client, failure.run);
    if (ended.at("end_reason").is_null()) throw;
    return report_ending(ended);
  }
  OwnedRun& run = *made;
  harness = run.harness();
  int status = status_failed;
  int failures = 0;
  // A step that fails is reported and sets the status, and the later steps are still tried.
  const auto attempt = [&](const std::function<void()>& step) {
    try {
      step();
    } catch (const std::exception& error) {
      if (!interruption.status()) say(error.what());
      status = interruption.status().value_or(status_failed);
      ++failures;
    }
  };
  attempt([&] {
    const HostQuestions questions(client, run.first_record());
    status = work(run.id());
  });
  attempt([&] {
    std::int64_t seen = 0;
    std::ranges::for_each(describe_refusals(client, run.id(), seen), say);
  });
  const std::stop_token stop = interruption.token();
  const int failures_before_saving = failures;
  if (copied_ ? wants_results() : static_cast<bool>(output_)) {
    attempt([&] {
      // Kill what was left running, since it could change the files while they are read.
      client.call("DELETE", run_path(run.id()) + "/processes");
      if (output_) attempt([&] { copy_artifacts(client, run.id(), output_, stop); });
      if (copied_) attempt([&] { changes_.collect(client, run.id(), stop); });
      if (copied_ && commits_.wanted()) commits_.collect(client, run.id(), changes_.wanted(), stop);
    });
    if (output_ && failures > failures_before_saving && stop.stop_requested()) say("--out may lack some of the files");
  }
  if (copied_ && !stop.stop_requested() && !request.contains("save")) name_leftovers(client, run.id());
  if (copied_ && failures > failures_before_saving) run.keep_for_results();
  if (copied_) run.mark_prepared();
  const std::optional<Json> ended = run.end();
  if (run.save_failed() && !interruption.status()) status = status_failed;
  if (ended && reports_limits_) std::ranges::for_each(limit_lines(*ended, Json::array()), say);
  return status;
}

// Names what the run made and no flag returns. The user did not ask for this, so a failure does not change the status.
void OneShotRun::name_leftovers(const Client& client, const std::string& run) {
  const std::stop_token stop = interruption.token();
  if_still_readable([&] {
    if (!output_ && !fills_out(inputs_)) name_artifacts(client, run, stop);
    if (output_ || !inputs_.empty()) name_files_beside(client, run, inputs_, stop);
    if (!commits_.wanted()) commits_.collect(client, run, changes_.wanted(), stop);
  });
}

void OneShotRun::copy_inputs(const Client& client, const std::string& run) {
  if (request.contains("from")) require_no_saved_repository(client, run, inputs_);
  for (const Input& input : inputs_) commits_.note(copy_in(client, run, input, interruption.token()));
  if (interruption.status()) throw Error(code::conflict, "interrupted");
  copied_ = true;
}

}  // namespace sandmoat::cli
