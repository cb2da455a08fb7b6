#include "guest/snapshot/freezer.hpp"

#include <csignal>
#include <filesystem>
#include <ranges>

#include <sandmoat/http_helpers.hpp>

#include "guest/proc_stat.hpp"

namespace sandmoat::guest {
namespace {

constexpr std::chrono::seconds freeze_limit{10};

bool has_a_moving_thread(pid_t process) {
  std::error_code gone;
  std::filesystem::directory_iterator thread("/proc/" + std::to_string(process) + "/task", gone);
  for (; !gone && thread != std::filesystem::directory_iterator(); thread.increment(gone)) {
    const auto stat = ProcStat::in(thread->path());
    if (stat && std::string_view("TtZX").find(stat->state()) == std::string_view::npos) return true;
  }
  return false;
}

// Oldest first, and without the guest itself.
std::vector<pid_t> moving_processes() {
  constexpr int start_time = 22;
  std::vector<std::pair<std::int64_t, pid_t>> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const auto process = static_cast<pid_t>(whole_number(entry.path().filename().string()).value_or(0));
    if (process <= 1 || !has_a_moving_thread(process)) continue;
    if (const auto stat = ProcStat::in(entry.path()))
      found.emplace_back(stat->number<std::int64_t>(start_time), process);
  }
  std::ranges::sort(found);
  const auto processes = std::views::values(found);
  return {processes.begin(), processes.end()};
}

}  // namespace

Task<ScopeGuard> Freezer::freeze() {
  if (std::exchange(frozen_, true)) throw Error(code::conflict, "another snapshot of this run is being saved");
  ScopeGuard until_thawed([this] { thaw(); });
  const auto limit = std::chrono::steady_clock::now() + freeze_limit;
  Condition pause;
  for (std::vector<pid_t> moving = moving_processes(); !moving.empty(); moving = moving_processes()) {
    for (const pid_t process : moving) {
      stop(process);
      do {
        if (std::chrono::steady_clock::now() > limit) {
          throw Error(code::conflict, "the process " + std::to_string(process) + " could not be paused for a snapshot");
        }
        co_await pause.wait(std::chrono::milliseconds(1));
      } while (has_a_moving_thread(process));
    }
  }
  co_return until_thawed;
}

void Freezer::started(pid_t process) {
  if (frozen_) stop(process);
}

void Freezer::stop(pid_t process) {
  ::kill(process, SIGSTOP);
  stopped_.push_back(process);
}

void Freezer::thaw() {
  for (const pid_t process : std::views::reverse(stopped_)) ::kill(process, SIGCONT);
  stopped_.clear();
  frozen_ = false;
}

}  // namespace sandmoat::guest
