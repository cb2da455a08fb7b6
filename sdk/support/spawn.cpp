#include <spawn.h>

#include <algorithm>
#include <csignal>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/spawn.hpp>

namespace sandmoat {

std::string system_program(const std::string& name) {
  for (const char* folder : {"/usr/bin/", "/usr/local/bin/", "/bin/", "/usr/sbin/", "/run/wrappers/bin/"}) {
    if (::access((folder + name).c_str(), X_OK) == 0) return folder + name;
  }
  return "";
}

int await_exit(idtype_t kind, int id) {
  siginfo_t info{};
  while (::waitid(kind, static_cast<id_t>(id), &info, WEXITED) < 0 && errno == EINTR) {
  }
  return info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status;
}

pid_t spawn(std::vector<std::string> command, const std::vector<int>& descriptors, char* const* environment) {
  posix_spawn_file_actions_t actions{};
  posix_spawnattr_t attributes{};
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawnattr_init(&attributes);
  ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  // Copy each descriptor to a high number first and then to its place, so that none is overwritten before it is copied.
  const int count = static_cast<int>(descriptors.size());
  const int spare = std::max(count, std::ranges::max(descriptors)) + 1;
  int next = spare;
  for (const int fd : descriptors) ::posix_spawn_file_actions_adddup2(&actions, fd, next++);
  for (int i = 0; i < count; ++i) ::posix_spawn_file_actions_adddup2(&actions, spare + i, i + 1);
  ::posix_spawn_file_actions_addclosefrom_np(&actions, count + 1);
  sigset_t signals{};
  ::sigemptyset(&signals);
  ::posix_spawnattr_setsigmask(&attributes, &signals);
  ::sigfillset(&signals);
  ::posix_spawnattr_setsigdefault(&attributes, &signals);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  pid_t pid = 0;
  std::array<char*, 1> no_environment{};
  const int failure = ::posix_spawn(&pid, command.front().c_str(), &actions, &attributes, as_argv(command).data(),
                                    environment != nullptr ? environment : no_environment.data());
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) throw Error(code::unavailable, "cannot start " + command.front() + ": " + errno_text(failure));
  return pid;
}

std::string output_so_far(const Fd& pipe) {
  std::string text(4096, '\0');
  const ssize_t size = wait_for(pipe.get(), POLLIN, 0) ? ::read(pipe.get(), text.data(), text.size()) : 0;
  text.resize(static_cast<std::size_t>(std::max<ssize_t>(size, 0)));
  while (text.ends_with('\n')) text.pop_back();
  return text;
}

Finished run_to_end(std::vector<std::string> command, const RunOptions& options) {
  constexpr std::size_t max_output = 4096;
  constexpr std::size_t max_line = 2000;
  auto [ours, theirs] = make_pipe();
  const pid_t pid = spawn(std::move(command), {theirs.get(), theirs.get()}, options.environment);
  theirs.reset();
  Finished finished;
  {
    // This callback must be gone before the child is reaped, because its id can then be given to another process.
    const std::stop_callback on_stop(options.stop, [pid] { ::kill(-pid, SIGKILL); });
    std::array<char, 4096> buffer{};
    std::string line;
    while (true) {
      const ssize_t count = ::read(ours.get(), buffer.data(), buffer.size());
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) break;
      for (const char c : std::string_view(buffer.data(), static_cast<std::size_t>(count))) {
        if (finished.output.size() < max_output) finished.output += c;
        if (c != '\n') {
          if (line.size() < max_line) line += c;
        } else if (!line.empty() && options.on_line) {
          options.on_line(std::exchange(line, {}));
        }
      }
    }
  }
  while (finished.output.ends_with('\n')) finished.output.pop_back();
  finished.status = await_exit(P_PID, pid);
  return finished;
}

}  // namespace sandmoat
