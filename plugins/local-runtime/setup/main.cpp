// sandmoat-setup is what `sandmoat setup` becomes. It finds what the machine lacks, starts itself again under sudo, and
// there does it. It takes these arguments:
//
//   [--dry-run] [--quiet]   from `sandmoat setup`
//   --for UID PID           from itself, as root: for that user and their shell
//   --service UID           from the Debian package, for the account of a service that systemd gives a cgroup

#include <sys/stat.h>

#include <filesystem>

#include <sandmoat/spawn.hpp>

#include "../text.hpp"
#include "step.hpp"

namespace sandmoat::local::setup {
namespace {

constexpr int status_failed = 125;

// A path may hold control characters, which must not reach a terminal.
void print_line(int stream, std::string line) {
  std::ranges::replace_if(line, [](char c) { return (c >= 0 && c < ' ' && c != '\n') || c == '\x7f'; }, '?');
  write_all(stream, line + "\n");
}

uid_t as_id(const std::string& text) {
  const auto id = static_cast<uid_t>(number(text));
  if (std::to_string(id) != text) throw Error(code::invalid, "'" + text + "' is not the number of a user or a process");
  return id;
}

// The nearest of this process's ancestors that the user owns.
pid_t ancestor_of(uid_t uid) {
  for (pid_t pid = ::getppid(); pid > 0;) {
    const auto status = fields(contents("/proc/" + std::to_string(pid) + "/status"), "\t\n");
    const auto ids = std::ranges::find(status, "Uid:");
    const auto parent = std::ranges::find(status, "PPid:");
    if (status.end() - ids < 3 || status.end() - parent < 2) break;
    if (as_id(ids[1]) == uid && as_id(ids[2]) == uid) return pid;  // This skips sudo, which has only the real uid.
    pid = static_cast<pid_t>(number(parent[1]));
  }
  return ::getpid();
}

// `sudo sandmoat setup` is meant for the person who typed it, and not for root.
Caller find_caller() {
  const char* before_sudo = ::geteuid() == 0 ? std::getenv("SUDO_UID") : nullptr;
  const uid_t uid = before_sudo != nullptr ? as_id(before_sudo) : ::geteuid();
  return {uid, ancestor_of(uid)};
}

void list(const std::string& heading, const Steps& steps) {
  print_line(STDOUT_FILENO, heading);
  for (const Step& step : steps) print_line(STDOUT_FILENO, "  " + step.description);
}

[[noreturn]] void continue_as_root(const std::string& self, const Caller& caller, const Steps& steps) {
  std::vector<std::string> command{system_program("sudo"), self, "--for", std::to_string(caller.uid),
                                   std::to_string(caller.shell)};
  if (command.front().empty()) {
    list("sandmoat needs root to:", steps);
    throw Error(code::unsupported, "sudo is not installed. Keep this shell open, and run this as root: '" + self +
                                       "' --for " + command[3] + " " + command[4]);
  }
  list("sandmoat will use sudo to:", steps);
  ::execv(command.front().c_str(), as_argv(command).data());
  throw file_error(command.front(), errno);
}

// One step's failure does not keep the others from being done.
int apply_all(const Steps& steps) {
  int status = 0;
  ::umask(022);
  for (const Step& step : steps) {
    try {
      step.apply();
      print_line(STDOUT_FILENO, "Done: " + step.description);
    } catch (const Error& error) {
      print_line(STDERR_FILENO, "sandmoat: cannot " + step.description + ": " + error.what());
      status = status_failed;
    }
  }
  return status;
}

int set_up(const std::vector<std::string>& arguments) {
  std::error_code no_proc;  // The package can be installed in a chroot, where only the ids are set up.
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe", no_proc);
  const bool for_service = arguments.size() == 2 && arguments[0] == "--service";
  const bool for_another = arguments.size() == 3 && arguments[0] == "--for";
  const auto is_flag = [](const std::string& word) { return word == "--dry-run" || word == "--quiet"; };
  if (!for_service && !for_another && !std::ranges::all_of(arguments, is_flag)) {
    throw Error(code::invalid, "this program is started by `sandmoat setup`; see `sandmoat setup --help`");
  }
  Caller caller = for_service || for_another ? Caller{.uid = as_id(arguments[1])} : find_caller();
  if (for_another) {
    caller.shell = static_cast<pid_t>(as_id(arguments[2]));
    if (contents("/proc/" + arguments[2] + "/cgroup").empty()) {
      throw Error(code::not_found, "process " + arguments[2] + " has exited; run `sandmoat setup` again");
    }
  }

  Steps steps;
  plan_ids(caller.uid, steps);
  plan_apparmor(self.parent_path(), steps);
  if (!for_service) plan_delegation(caller, self.parent_path(), steps);

  if (steps.empty()) {
    if (!for_service && !contains(arguments, "--quiet")) print_line(STDOUT_FILENO, "There is nothing to set up.");
  } else if (contains(arguments, "--dry-run")) {
    list("Without --dry-run, sandmoat would use root to:", steps);
  } else if (::geteuid() != 0) {
    continue_as_root(self, caller, steps);
  } else {
    return apply_all(steps);
  }
  return 0;
}

}  // namespace

void write_public_file(const std::string& path, const std::string& text, int how) {
  const Fd file(checked(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | how, 0644), path));
  if (const int failure = write_all(file.get(), text); failure != 0) throw file_error(path, failure);
}

}  // namespace sandmoat::local::setup

int main(int argc, char** argv) {
  namespace setup = sandmoat::local::setup;
  try {
    return setup::set_up({argv + std::min(argc, 1), argv + argc});
  } catch (const std::exception& error) {
    setup::print_line(STDERR_FILENO, std::string("sandmoat: ") + error.what());
    return setup::status_failed;
  }
}
