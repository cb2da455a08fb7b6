#include "guest/stragglers.hpp"

#include <utility>

namespace sandmoat::guest {

bool Stragglers::worth_waiting_for(const std::vector<Descendant>& left, const Flow& flow, Instant now) {
  bool busy = false;
  has_filter_ = false;
  for (const Descendant& process : left) {
    const bool is_job = process.group != leader_ || process.ignores_interrupts;
    if (is_job) continue;
    if (reads_finished_pipe(process.pid, own_input_)) filters_.insert(process.pid);
    has_filter_ = has_filter_ || filters_.contains(process.pid);
    busy = busy || process.is_busy;
  }
  const auto elapsed = now - std::exchange(last_look_, now);
  if (!flow.held_back) worked_ += elapsed;
  if (std::exchange(bytes_, flow.bytes) != flow.bytes || flow.held_back || busy) last_progress_ = now;

  if (has_filter_) return worked_ < busy_filter_grace && now - last_progress_ < idle_filter_grace;
  // One that is busy may be a filter that has not got as far as setting up its stdin.
  return now - exit_ < job_grace && (flow.open || busy);
}

}  // namespace sandmoat::guest
