#include "deadline.hpp"

#include <csignal>
#include <filesystem>

#include "../text.hpp"

namespace sandmoat::local {
namespace {

// A process in a container has an id there too, after the one that it has here. The guest's is 1.
bool is_command(const std::filesystem::path& process) {
  for (const std::string& line : fields(contents(process / "status"), "\n")) {
    if (!line.starts_with("NSpid:")) continue;
    const std::vector<std::string> words = fields(line, "\t");
    return words.size() > 2 && words[2] != "1";
  }
  return false;
}

// The id that was last given to a process in this namespace or one within it.
std::int64_t newest_process() {
  const std::string load = contents("/proc/loadavg");
  return number(load.substr(load.rfind(' ') + 1));
}

// Kills the commands that /proc lists, and returns whether any may be left. Every process is stopped during the search,
// so that none can escape it by forking.
bool kill_those_listed() {
  const std::int64_t newest = newest_process();
  bool found = false;
  ::kill(-1, SIGSTOP);
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const auto pid = static_cast<pid_t>(number(entry.path().filename().string()));
    if (pid <= 1 || !is_command(entry.path())) continue;
    ::kill(pid, SIGKILL);
    found = true;
  }
  ::kill(-1, SIGCONT);
  return found || newest_process() != newest;
}

}  // namespace

void kill_commands() {
  // We give up after 100 rounds. A process that is still there is stuck in the kernel, and dies when it returns.
  for (int round = 0; round < 100; ++round) {
    if (!kill_those_listed()) return;
    ::usleep(20'000);  // Gives the guest time to reap the killed processes.
  }
}

}  // namespace sandmoat::local
