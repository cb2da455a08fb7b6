#include "cli/errand.hpp"

#include "cli/changes/leftovers.hpp"
#include "cli/refusals.hpp"
#include "cli/requests.hpp"
#include "host/input/quantity.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host::cli {

void OwnedRun::keep_for_results() {
  if (client_.is_embedded()) return;
  try {
    if (!client_.call("GET", run_path(id()), {}, {}, Effort::brief).at("end_reason").is_null()) return;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the server is out of reach, and the run may well be alive.
  }
  kept_ = true;
  say("the run is left alive, so that its results are not lost. Fetch them with `sandmoat cp " + id() +
      ":PATH FOLDER`, and then end it with `sandmoat end " + id() + "`");
}

OnAnyExit::OnAnyExit(Interruption& interruption, std::function<void()> close)
    : interruption_(interruption), close_(std::move(close)) {
  const std::scoped_lock until_next_is_set(mutex_);
  next_ = interruption_.signals().exchange([this](int number) {
    const std::scoped_lock lock(mutex_);
    if (number != SIGWINCH && interruption_.status()) std::call_once(closed_, close_);
    next_(number);
  });
}

OnAnyExit::~OnAnyExit() {
  std::call_once(closed_, close_);
  interruption_.signals().exchange(next_);
}

Errand::Errand(const Options& options)
    : request(create_request(options)),
      inputs_(read_inputs(options)),
      output_(open_output(options)),
      changes_(options, inputs_),
      commits_(options, inputs_),
      on_exit_(interruption, [this] {
        changes_.close();
        commits_.close();
      }) {
  changes_.take_baseline(interruption.token());
}

int Errand::carry_out(const Client& client, const std::function<int(const std::string& run)>& work) {
  std::unique_ptr<OwnedRun> made;
  try {
    client.fetch_image(request, interruption.token());
  } catch (const Error&) {
    if (const auto status = interruption.status()) return *status;
    throw;
  }
  try {
    made = std::make_unique<OwnedRun>(client, request);
  } catch (const RunFailure& failure) {
    if (failure.code() != code::run_ended) throw;
    const Json ended = settled_run(client, failure.run, true);
    if (ended.at("end_reason").is_null()) throw;
    return report_ending(ended);
  }
  OwnedRun& run = *made;
  harness = run.harness();
  int status = status_failed;
  int failures = 0;
  const auto reported = [&](const std::function<void()>& step) {
    try {
      step();
    } catch (const std::exception& error) {
      if (!interruption.status()) say(error.what());
      status = interruption.status().value_or(status_failed);
      ++failures;
    }
  };
  reported([&] { status = work(run.id()); });
  reported([&] {
    std::int64_t seen = 0;
    std::ranges::for_each(describe_refusals(client, run.id(), seen), say);
  });
  const std::stop_token stop = interruption.token();
  const int failures_before_saving = failures;
  if (copied_ ? wants_results() : static_cast<bool>(output_)) {
    reported([&] {
      // What was left running could change the files while they are read.
      client.call("DELETE", run_path(run.id()) + "/processes");
      if (output_) reported([&] { copy_artifacts(client, run.id(), output_, stop); });
      if (copied_) reported([&] { changes_.collect(client, run.id(), stop); });
      if (copied_ && commits_.wanted()) commits_.collect(client, run.id(), changes_.wanted(), stop);
    });
    if (output_ && failures > failures_before_saving && stop.stop_requested()) say("--out may lack some of the files");
  }
  if (copied_ && !stop.stop_requested()) name_leftovers(client, run.id());
  if (copied_ && failures > failures_before_saving) run.keep_for_results();
  return status;
}

// None of this was asked for, so it leaves the exit status alone.
void Errand::name_leftovers(const Client& client, const std::string& run) {
  const std::stop_token stop = interruption.token();
  if_still_readable([&] {
    if (!output_ && !fills_out(inputs_)) name_artifacts(client, run, stop);
    if (output_ || !inputs_.empty()) name_files_beside(client, run, inputs_, stop);
    if (!commits_.wanted()) commits_.collect(client, run, changes_.wanted(), stop);
  });
}

void Errand::copy_inputs(const Client& client, const std::string& run) {
  for (const Input& input : inputs_) commits_.note(copy_in(client, run, input, interruption.token()));
  if (interruption.status()) throw Error(code::conflict, "interrupted");
  copied_ = true;
}

std::vector<std::string> limit_lines(const Json& run, const Json& earlier, const Json& process) {
  const Json again = process.value("limits_reached", Json::array());
  std::vector<std::string> lines;
  for (const Json& limit : run.at("usage").at("limits_reached")) {
    const bool is_news = std::ranges::count(earlier, limit) == 0 || std::ranges::count(again, limit) > 0;
    if (is_news) lines.push_back(limit_line(limit, run.at("limits")));
  }
  return lines;
}

std::string left_running(const Json& process) {
  return join(process.value("left_running", std::vector<std::string>()), ", ");
}

std::string limit_line(const std::string& limit, const Json& limits) {
  if (limit == "machine_memory") {
    return "a process was killed because the sandboxes on this machine together ran out of memory; run fewer at once";
  }
  if (!limits.value(limit, Json()).is_number()) return "the run reached its " + limit + " limit";
  const auto value = limits.at(limit).get<std::int64_t>();
  if (limit == "memory") {
    return "a process was killed at the memory limit of " + format_size(value) + "; raise it with --memory";
  }
  if (limit == "pids") {
    return "the run reached its limit of " + std::to_string(value) + " processes and threads; raise it with --pids";
  }
  return "the run filled its disk of " + format_size(value) + "; raise it with --disk";
}

Json settled_run(const Client& client, const std::string& id, bool broke) {
  Json run = client.call("GET", run_path(id));
  for (int tries = 0; broke && run.at("end_reason").is_null() && tries < 30; ++tries) {
    ::usleep(static_cast<useconds_t>(tries + 1) * 15'000);
    run = client.call("GET", run_path(id));
  }
  return run;
}

int report_ending(const Json& run) {
  const Json& reason = run.at("end_reason");
  if (reason == "deadline") {
    const Duration deadline(std::llround(run.at("limits").at("deadline").get<double>() * 1000));
    say("the run passed its deadline of " + format_duration(deadline) + "; raise it with --deadline");
    return status_deadline;
  }
  if (reason == "out_of_memory") {
    const bool together = std::ranges::count(run.at("usage").at("limits_reached"), "machine_memory") > 0;
    say(limit_line(together ? "machine_memory" : "memory", run.at("limits")));
    return status_killed;
  }
  say("the run ended: " + (run.at("end_detail").is_string() ? run.at("end_detail") : reason).get<std::string>());
  return status_failed;
}

}  // namespace sandmoat::host::cli
