#include "guest/processes.hpp"

#include <sys/wait.h>

namespace sandmoat::guest {
namespace {

constexpr std::uint64_t finished_output_budget = 4 * MiB;
constexpr std::size_t max_retired = 10'000;
constexpr std::size_t max_retired_name = 64;

}  // namespace

std::shared_ptr<Process> Processes::start(ProcessId id, const Command& command) {
  if (halted_) throw Error(code::run_ended, "the run has ended");
  if (known_.contains(id)) throw Error(code::conflict, "that process exists already");
  free_output();
  make_room();
  limits_.command_started();
  auto process = std::make_shared<Process>(loop_, id, command, spawner_.spawn(id, command, env_), limits_);
  known_.emplace(id, process);
  freezer_.started(process->pid());
  running_.emplace(process->pid(), process);
  process->start_reading();
  return process;
}

// The oldest output goes first.
void Processes::free_output() {
  std::uint64_t total = 0;
  for (const auto& [id, process] : known_) total += process->running() ? 0 : process->output_held();
  for (const auto& [id, process] : known_) {
    if (total <= finished_output_budget) return;
    if (!process->output_may_go()) continue;
    total -= process->output_held();
    process->free_output();
  }
}

void Processes::make_room() {
  if (known_.size() < wire::max_processes) return;
  const auto oldest = std::ranges::find_if(known_, [](const auto& entry) { return entry.second->output_may_go(); });
  if (oldest == known_.end()) {
    throw Error(code::limit_reached, "the run has " + std::to_string(wire::max_processes) +
                                         " processes that are running or unread; read or delete some");
  }
  if (retired_.size() == max_retired) retired_.erase(retired_.begin());
  wire::Process& kept = retired_[oldest->first] = oldest->second->report();
  kept.status.argv = std::vector{kept.status.argv.front().substr(0, max_retired_name)};
  kept.left_running = std::vector<std::string>();
  known_.erase(oldest);
}

std::shared_ptr<Process> Processes::find(ProcessId id) const {
  if (const auto found = known_.find(id); found != known_.end()) return found->second;
  if (const auto found = retired_.find(id); found != retired_.end()) {
    return std::make_shared<Process>(loop_, found->second, limits_);
  }
  throw Error(code::not_found, "the run has no process p" + std::to_string(id));
}

std::vector<wire::Process> Processes::list() const {
  std::vector<wire::Process> all;
  all.reserve(known_.size());
  for (const auto& [id, process] : known_) all.push_back(process->report());
  return all;
}

void Processes::forget(ProcessId id) {
  find(id)->abandon();
  known_.erase(id);
  retired_.erase(id);
}

void Processes::reap() {
  std::vector<std::pair<std::shared_ptr<Process>, int>> exits;
  int wait_status = 0;
  for (pid_t pid = 0; (pid = ::waitpid(-1, &wait_status, WNOHANG)) > 0;) {
    if (const auto entry = running_.extract(pid)) exits.emplace_back(entry.mapped(), wait_status);
  }
  for (const auto& [process, status] : exits) process->exited(status);
}

}  // namespace sandmoat::guest
