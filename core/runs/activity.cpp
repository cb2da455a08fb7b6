#include "core/runs/activity.hpp"

namespace sandmoat::core {
namespace {

// Quick commands that follow each other are not slowed by measuring after each.
constexpr std::chrono::milliseconds least_between_measurements{100};
// An idle sandbox uses a little CPU to answer its host, which is not worth a write.
constexpr std::chrono::milliseconds least_cpu_to_save{100};

// A young run is measured every second, and an old one every 30, so that many long runs cost the store little.
bool is_due_a_measurement(const LockedRun& run, Time now) {
  const Duration interval = std::min<Duration>((now - run.record().created_at) / 10, std::chrono::seconds(30));
  return takes_work(run.record().state) && !is_takeover(run.phase()) && now >= run->measured_at + interval;
}

bool is_worth_saving(const Usage& usage, const Usage& saved) {
  return usage.cpu >= saved.cpu + least_cpu_to_save || usage.memory_peak > saved.memory_peak ||
         usage.limits_reached != saved.limits_reached;
}

}  // namespace

ScopeGuard Activity::use(const std::string& id) const {
  const DrivenRun::Ptr driven = parts_.table.require(id);
  ++LockedRun(driven)->users;
  return ScopeGuard([this, driven] {
    LockedRun run(driven);
    --run->users;
    run->last_used = parts_.host.now();
  });
}

void Activity::begin_work(const std::string& id, Note note) const {
  RunWriter run(parts_.writing, parts_.table.require(id));
  run.require_working(parts_.host.now());
  ++run->work;  // It is counted first, so that the run is not ended as idle during the write.
  try {
    if (run.record().state == State::running) {
      run.append(std::move(note));
    } else {
      run.advance(Step::begin_work, run.record(), {std::move(note)});
    }
  } catch (...) {
    --run->work;
    throw;
  }
}

void Activity::finish_work(const std::string& id, Outcome outcome) const {
  const DrivenRun::Ptr driven = parts_.table.find(id);
  if (!driven) return;
  LockedRun run(driven);
  run.set_outcome(outcome);
  run->last_used = parts_.host.now();
  --run->work;
}

void Activity::record_finish(const std::string& id, Note note) const {
  const DrivenRun::Ptr driven = parts_.table.find(id);
  if (!driven) return;
  RunWriter run(parts_.writing, driven);
  const bool last = run->work == 0 && run.record().state == State::running;
  if (last && parts_.host.now() >= run->measured_at + least_between_measurements) run.set_usage(run.measure());
  if (last && !run.record().ending) {
    run.advance(Step::finish_work, run.record(), {std::move(note)});
  } else {
    run.append(std::move(note));
  }
}

void Activity::try_record(const std::string& id, Note note) const {
  const DrivenRun::Ptr driven = parts_.table.find(id);
  if (!driven) {
    parts_.host.log(LogLevel::info, id + ": no `" + note.event.type + "` is recorded, as the run has left this host");
    return;
  }
  // What an end has caused is recorded after that end, if the store is quick enough.
  bool store_answers = true;
  if (LockedRun run(driven); const auto ended_at = run.record().ended_at) {
    store_answers = parts_.stopper.await_end(run, *ended_at + record_wait - parts_.host.now());
  }
  const auto ticket = parts_.journal.defer(driven->project, id, std::move(note));
  if (store_answers) parts_.journal.await_stored(ticket, record_wait);
}

void Activity::save_usage() const {
  for (const DrivenRun::Ptr& driven : parts_.table.all()) {
    if (!is_due_a_measurement(LockedRun(driven), parts_.host.now())) continue;
    RunWriter run(parts_.writing, driven);
    const Usage usage = run.measure();
    if (run.record().ending || !is_worth_saving(usage, run.record().usage)) continue;
    Run next = run.record();
    next.usage = usage;
    run.save(std::move(next));
  }
}

}  // namespace sandmoat::core
