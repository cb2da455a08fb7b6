#include "guest/offspring.hpp"

#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <filesystem>

#include "guest/proc_stat.hpp"

namespace sandmoat::guest {
namespace {

// A command's mark lies below the guest's own RLIMIT_LOCKS, since a process may only lower a limit. Empty if no such
// value is left.
std::optional<rlim_t> mark_of(ProcessId command) {
  rlimit own{};
  ::getrlimit(RLIMIT_LOCKS, &own);
  const rlim_t top = std::min<rlim_t>(own.rlim_max, rlim_t{1} << 62U);
  return command < top ? std::optional(top - 1 - command) : std::nullopt;
}

template <class Number>
Number to_number(std::string_view text) {
  Number value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

std::optional<Descendant> describe_process(pid_t pid) {
  const auto stat = ProcStat::in("/proc/" + std::to_string(pid));
  if (!stat) return std::nullopt;
  return Descendant{.pid = pid,
                    .name = stat->name(),
                    .group = stat->number<pid_t>(5),
                    .session = stat->number<pid_t>(6),
                    .is_dead = stat->state() == 'Z' && stat->number<int>(20) == 1,
                    .is_busy = stat->state() == 'R' || stat->state() == 'D',
                    .ignores_interrupts = (stat->number<std::uint64_t>(33) & (1U << (SIGINT - 1U))) != 0};
}

std::string descriptor_path(pid_t pid, int fd) { return "/proc/" + std::to_string(pid) + "/fd/" + std::to_string(fd); }

}  // namespace

void mark_as_command(ProcessId command) {
  if (const auto mark = mark_of(command)) {
    const rlimit limit{*mark, *mark};
    ::setrlimit(RLIMIT_LOCKS, &limit);
  }
}

std::vector<Descendant> offspring_of(ProcessId command, pid_t leader) {
  // Often the guest is the only process left, and this tells so much sooner than a listing of /proc.
  if (::kill(-1, 0) < 0 && errno == ESRCH) return {};
  const auto mark = mark_of(command);
  std::vector<Descendant> found;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; entry != end; entry.increment(error)) {
    const auto pid = to_number<pid_t>(entry->path().filename().native());
    if (pid <= 1) continue;
    rlimit limit{};
    const bool marked = ::prlimit(pid, RLIMIT_LOCKS, nullptr, &limit) == 0 && limit.rlim_max == mark;
    if (!marked && ::getsid(pid) != leader) continue;
    if (auto descendant = describe_process(pid)) found.push_back(std::move(*descendant));
  }
  std::ranges::sort(found, {}, &Descendant::pid);
  return found;
}

std::optional<ino_t> pipe_at(pid_t pid, int fd) {
  struct stat file{};
  if (::stat(descriptor_path(pid, fd).c_str(), &file) < 0 || !S_ISFIFO(file.st_mode)) return std::nullopt;
  return file.st_ino;
}

InputPipe input_pipe_of(pid_t pid, ino_t own_input) {
  if (pipe_at(pid, STDIN_FILENO).value_or(own_input) == own_input) return {};
  const Fd pipe(::open(descriptor_path(pid, STDIN_FILENO).c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  pollfd state{.fd = pipe.get(), .events = POLLIN};
  ::poll(&state, 1, 0);
  const auto events = static_cast<unsigned>(state.revents);
  return {.finished = (events & POLLHUP) != 0, .has_unread = (events & POLLIN) != 0};
}

}  // namespace sandmoat::guest
