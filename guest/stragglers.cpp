#include "guest/stragglers.hpp"

#include <unistd.h>

#include <algorithm>
#include <utility>

namespace sandmoat::guest {

// Whether the process is a background job. A process group of its own suggests so, but `timeout` also makes one for
// what it runs. So a group whose leader has exited counts only in a terminal, where a shell makes a group for each
// pipeline, as in `echo | server &`.
bool Stragglers::is_job(const Descendant& process, const std::vector<Descendant>& left) const {
  if (process.ignores_interrupts || process.session != leader_) return true;
  if (process.group == leader_) return false;
  return terminal_ || std::ranges::binary_search(left, process.group, {}, &Descendant::pid);
}

bool Stragglers::has_stuck_filter(const std::vector<Descendant>& left) const {
  std::set<ino_t> written_by_jobs;
  std::set<ino_t> read_by_filters;
  for (const Descendant& process : left) {
    if (is_job(process, left)) {
      for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) {
        if (const auto pipe = pipe_at(process.pid, fd)) written_by_jobs.insert(*pipe);
      }
    } else if (process.name != "tee" && process.name != "cat") {  // These two buffer no output.
      if (const auto pipe = pipe_at(process.pid, STDIN_FILENO)) read_by_filters.insert(*pipe);
    }
  }
  return std::ranges::any_of(read_by_filters, [&](ino_t pipe) { return written_by_jobs.contains(pipe); });
}

bool Stragglers::worth_waiting_for(const std::vector<Descendant>& left, const Flow& flow, Instant now) {
  bool busy = false;
  bool has_filter = false;
  bool has_unread = false;
  for (const Descendant& process : left) {
    if (is_job(process, left)) continue;
    const InputPipe input = input_pipe_of(process.pid, own_input_);
    if (input.finished) filters_.insert(process.pid);
    has_filter = has_filter || filters_.contains(process.pid);
    has_unread = has_unread || (input.finished && input.has_unread);
    busy = busy || process.is_busy;
  }
  const auto elapsed = now - std::exchange(last_look_, now);
  if (!flow.held_back) worked_ += elapsed;
  if (std::exchange(bytes_, flow.bytes) != flow.bytes || flow.held_back || busy) last_progress_ = now;

  // An idle process with nothing to read is more likely a server that was given a pipe which it does not use.
  const bool idle = now - last_progress_ >= idle_filter_grace;
  filter_has_work_ = has_filter && (has_unread || !idle);
  if (has_filter) return worked_ < busy_filter_grace && !idle;
  // A busy process may be a filter that has not set up its stdin yet.
  return now - exit_ < job_grace && (flow.open || busy);
}

}  // namespace sandmoat::guest
