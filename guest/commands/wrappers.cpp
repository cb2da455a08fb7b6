// Wrappers that come before the real programs on PATH, and configure them for the gateway.
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <sstream>

#include <sandmoat/runtime.hpp>

#include "guest/commands/commands.hpp"
#include "guest/commands/gateway.hpp"
#include "guest/commands/rclone_relay.hpp"

namespace sandmoat::guest::commands {
namespace {

namespace fs = std::filesystem;

std::string find_real(const std::string& name, const char* advice) {
  std::istringstream folders(variable("PATH") + ":" + files_folder);
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::string path = fs::path(folder) / name;
    if (::access(path.c_str(), X_OK) == 0 && !fs::equivalent(path, "/proc/self/exe")) return path;
  }
  throw Error(code::not_found, std::string("it is not installed in this sandbox. ") + advice);
}

[[noreturn]] void become(std::vector<std::string>& words) {
  ::execv(words.front().c_str(), as_argv(words).data());
  throw file_error(words.front(), errno);
}

// Whether it is a flag that tells rclone which files to skip.
bool says_what_to_skip(const std::string& word) {
  if (word.starts_with('-') && !word.starts_with("--")) return word.find_first_of("cu") != std::string::npos;
  const std::string flag = word.substr(0, word.find('='));
  return flag == "--update" || flag == "--size-only" || flag == "--checksum" || flag == "--immutable";
}

bool names_drive(const std::string& word) { return word.starts_with("drive:"); }

// Only rclone knows which words are the values of flags. So a command line that might mean a copy is never treated as a
// rename.
RcloneRelay::Job rclone_job(const std::vector<std::string>& words) {
  const auto has = [&](const char* word) { return std::ranges::count(words, word) > 0; };
  const bool copies = has("copy") || has("copyto") || has("sync") || has("bisync") ||
                      !variable("RCLONE_COPY_DEST").empty() ||
                      std::ranges::any_of(words, [](const auto& word) { return word.starts_with("--copy-dest"); });
  if (copies) return RcloneRelay::Job::other;
  if ((has("move") || has("moveto")) && std::ranges::count_if(words, names_drive) > 1) return RcloneRelay::Job::rename;
  return has("purge") ? RcloneRelay::Job::purge : RcloneRelay::Job::other;
}

// Passes signals on to `child`, and exits as it does.
Task<> follow_child(Descriptor signals, pid_t child) {
  int status = 0;
  while (checked(::waitpid(child, &status, WNOHANG), "waitpid") == 0) {
    signalfd_siginfo signal{};
    co_await signals.async_read_some(asio::buffer(&signal, sizeof signal), asio::use_awaitable);
    // What a terminal sends reaches the child by itself.
    if (signal.ssi_signo != SIGCHLD && signal.ssi_code != SI_KERNEL) ::kill(child, static_cast<int>(signal.ssi_signo));
  }
  ::_exit(WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
}

[[noreturn]] void run_behind_relay(std::vector<std::string>& words) {
  const RcloneRelay::Job job = rclone_job(words);
  if (job == RcloneRelay::Job::rename) ::setenv("RCLONE_DISABLE", (variable("RCLONE_DISABLE") + ",Move").c_str(), 1);
  asio::io_context loop(1);
  RcloneRelay relay(loop, gateway_address(), job);
  ::setenv("RCLONE_CONFIG_DRIVE_URL", relay.url().c_str(), 1);

  sigset_t handled;
  sigset_t blocked_before;
  ::sigemptyset(&handled);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) ::sigaddset(&handled, number);
  static_cast<void>(std::signal(SIGCHLD, SIG_DFL));
  ::sigprocmask(SIG_BLOCK, &handled, &blocked_before);
  Descriptor signals(loop, checked(::signalfd(-1, &handled, SFD_CLOEXEC), "signalfd"));
  const pid_t parent = ::getpid();
  const pid_t child = checked(::fork(), "fork");
  if (child == 0) {
    if (::prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || ::getppid() != parent) ::_exit(1);
    ::sigprocmask(SIG_SETMASK, &blocked_before, nullptr);
    become(words);
  }
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  const auto rethrow = [](const std::exception_ptr& error) { std::rethrow_exception(error); };
  asio::co_spawn(loop, relay.accept(), rethrow);
  asio::co_spawn(loop, follow_child(std::move(signals), child), rethrow);
  loop.run();
  throw Error(code::internal, "the relay to the drive has stopped");
}

}  // namespace

void become_browser(std::vector<std::string> words) {
  words.front() = find_real("agent-browser", "It is in the image from deploy/browser.Containerfile, with Chromium");
  // Chromium's own sandbox needs user namespaces, which this one refuses.
  const std::string more = variable("AGENT_BROWSER_ARGS");
  if (!more.starts_with("--no-sandbox"))
    ::setenv("AGENT_BROWSER_ARGS", ("--no-sandbox" + (more.empty() ? "" : "," + more)).c_str(), 1);
  become(words);
}

// The host's RCLONE_IGNORE_TIMES, which it spells in capitals, is for the drive alone, and would win over the caller's
// flags.
void become_rclone(std::vector<std::string> words) {
  words.front() = find_real("rclone", "`sandmoat-cli drive` copies single files");
  const bool drive = std::ranges::any_of(words, names_drive);
  if (drive && variable("RCLONE_CONFIG_DRIVE_URL").empty()) {
    write_all(STDERR_FILENO, "sandmoat: this run was not granted its project's drive; see --drive\n");
  }
  if (variable("RCLONE_IGNORE_TIMES") == "TRUE" && (!drive || std::ranges::any_of(words, says_what_to_skip))) {
    ::unsetenv("RCLONE_IGNORE_TIMES");
  }
  if (variable("RCLONE_CONFIG_DRIVE_URL") == variable("SANDMOAT_GATEWAY") + "/drive/") run_behind_relay(words);
  become(words);
}

}  // namespace sandmoat::guest::commands
