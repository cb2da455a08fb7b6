#include "builder.hpp"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "../text.hpp"

namespace sandmoat::local {

void enter_builder_namespace() {
  // Otherwise its files in /proc would belong to the machine's root, and the holder could not write the maps.
  checked(::prctl(PR_SET_DUMPABLE, 1), "prctl");
  checked(::unshare(CLONE_NEWUSER), "cannot make the build's user namespace");
  checked(::raise(SIGSTOP), "raise");
}

void map_builder_users(const Plan& plan, pid_t child) {
  constexpr std::int64_t nobody = 65534;
  int status = 0;
  checked(::waitpid(child, &status, WUNTRACED), "waitpid");
  if (!WIFSTOPPED(status)) throw Error(code::sandbox_failed, "the build has no user namespace");
  const auto range = [](std::int64_t inside, std::int64_t outside, std::int64_t count) {
    return std::to_string(inside) + " " + std::to_string(outside) + " " + std::to_string(count) + "\n";
  };
  // A usual range of ids is a few too short to reach `nobody`, which apt needs. So that gets an id apart.
  const std::string map = range(0, agent_uid, 1) + range(nobody, first_builder_id, 1) +
                          range(1, first_builder_id + 1, plan.builder_ids - 1);
  for (const char* file : {"/uid_map", "/gid_map"}) must_write("/proc/" + std::to_string(child) + file, map);
  checked(::kill(child, SIGCONT), "kill");
}

}  // namespace sandmoat::local
