#include "cli/changes/scratch.hpp"

#include <spawn.h>
#include <sys/wait.h>

#include <sandmoat/descriptors.hpp>

#include "cli/text.hpp"
#include "host/config/config.hpp"

namespace sandmoat::cli {

namespace fs = std::filesystem;

void write_scratch_file(const fs::path& path, std::string_view contents) {
  const Fd file(
      checked(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600), path.native()));
  if (const int failure = write_all(file.get(), contents); failure != 0) throw file_error(path, failure);
}

Scratch::Scratch(bool sha256) {
  std::string name = fs::absolute(fs::temp_directory_path()) / "sandmoat-changes-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) checked(-1, name);
  folder_ = name;
  try {
    const std::string format = sha256 ? "--object-format=sha256" : "--object-format=sha1";
    git({.arguments = {"init", "--quiet", "--template=", format}, .work_tree = folder_});
    // These win over a tree's own attributes, which could otherwise change bytes or hide a change as binary.
    fs::create_directory(folder_ / "git/info");
    write_scratch_file(folder_ / "git/info/attributes", "* -text -ident !working-tree-encoding !diff\n");
  } catch (const std::exception&) {
    remove();
    throw;
  }
}

void Scratch::remove() const {
  // Once it has another name, nothing that is still at work can add to it by its path.
  const fs::path doomed = folder_.native() + "-removed";
  std::error_code failure;
  fs::rename(folder_, doomed, failure);
  const fs::path& path = failure ? folder_ : doomed;
  for (int tries = 0; tries < 3; ++tries) {
    fs::remove_all(path, failure);
    if (!failure) break;
  }
}

int Scratch::spawn(Call call, std::vector<std::string> environment) const {
  std::string input;
  for (const std::string& path : call.paths) input.append(path).append(1, '\0');
  write_scratch_file(folder_ / "in", input);
  // Git is as strict about names as it is by default anywhere, so that it takes none that `git apply` would refuse.
  call.arguments.insert(call.arguments.begin(), {"git", "-C", call.work_tree, "-c", "core.looseCompression=0", "-c",
                                                 "core.protectHFS=true", "-c", "core.fileMode=true"});
  environment.insert(environment.end(), {"PATH=" + host::variable("PATH"), "GIT_DIR=" + (folder_ / "git").native(),
                                         "GIT_INDEX_FILE=" + (folder_ / "git" / call.index).native(),
                                         "GIT_WORK_TREE=" + call.work_tree.native()});
  constexpr int writing = O_WRONLY | O_CREAT | O_TRUNC;
  posix_spawn_file_actions_t actions{};
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, (folder_ / "in").c_str(), O_RDONLY, 0);
  ::posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, (folder_ / "out").c_str(), writing, 0600);
  ::posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, (folder_ / "err").c_str(), writing, 0600);
  ::posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  pid_t pid = 0;
  const int failure =
      ::posix_spawnp(&pid, "git", &actions, nullptr, as_argv(call.arguments).data(), as_argv(environment).data());
  ::posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) throw file_error("`--patch` and `--changes` need git", failure);
  int status = 0;
  while (::waitpid(pid, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

fs::path Scratch::git(Call call) const {
  if (spawn(std::move(call), {"GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=/dev/null", "GIT_ATTR_NOSYSTEM=1"}) != 0) {
    const std::string cause(trim(read_file(folder_ / "err", 1 * KiB).value_or("")));
    throw Error(code::conflict, "git could not compare the files in " + folder_.native() + ": " +
                                    (cause.empty() ? "is that disk full?" : cause));
  }
  return folder_ / "out";
}

std::vector<std::string> Scratch::git_list(Call call) const {
  const fs::path output = git(std::move(call));
  const auto text = read_file(output, SIZE_MAX - 1);
  if (!text) throw file_error(output, errno);
  auto items = split(*text, '\0');
  items.pop_back();
  return items;
}

bool Scratch::user_has_set(const std::string& key) const {
  std::vector<std::string> environment;
  for (const char* name :
       {"HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"}) {
    if (const std::string value = host::variable(name); !value.empty()) environment.push_back(name + ("=" + value));
  }
  return spawn({.arguments = {"config", "--get", key}, .work_tree = folder_}, std::move(environment)) == 0;
}

}  // namespace sandmoat::cli
