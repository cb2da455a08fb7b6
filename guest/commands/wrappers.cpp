// These stand before the real programs on the path, and fit them to the gateway.
#include <spawn.h>
#include <sys/file.h>
#include <sys/wait.h>

#include <filesystem>
#include <sstream>

#include <sandmoat/runtime.hpp>

#include "guest/commands/commands.hpp"
#include "guest/commands/gateway.hpp"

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

void certutil(const std::string& database, std::vector<std::string> words) {
  words.insert(words.begin(), {"certutil", "-d", "sql:" + database});
  pid_t child = 0;
  int status = 0;
  if (::posix_spawnp(&child, "certutil", nullptr, nullptr, as_argv(words).data(), environ) != 0) {
    throw Error(code::not_found, "Chromium cannot trust the gateway without certutil, from libnss3-tools");
  }
  if (::waitpid(child, &status, 0) != child || status != 0) throw Error(code::unavailable, "certutil has failed");
}

void trust_the_gateway() {
  const std::string database = variable("HOME") + "/.pki/nssdb";
  fs::create_directories(database);
  const Fd done(checked(::open((database + "/sandmoat").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600), database));
  checked(::flock(done.get(), LOCK_EX), database);
  if (::lseek(done.get(), 0, SEEK_END) > 0) return;
  if (!fs::exists(database + "/cert9.db")) certutil(database, {"-N", "--empty-password"});
  // It takes only a file's first certificate.
  const std::string all = read_file(std::string(files_folder) + "/support/ca.pem", 128 * MiB).value_or("");
  const std::string one = database + "/one.pem";
  for (std::size_t start = 0, end = 0; start < all.size(); start = end) {
    end = std::min(all.find("-----BEGIN", start + 1), all.size());
    write_all(Fd(checked(::creat(one.c_str(), 0600), one)).get(), std::string_view(all).substr(start, end - start));
    certutil(database, {"-A", "-t", "C,,", "-n", "sandmoat-" + std::to_string(start), "-i", one});
  }
  fs::remove(one);
  write_all(done.get(), "done\n");
}

}  // namespace

// Chromium reads none of the variables that point other programs at the gateway and its CA.
void become_browser(std::vector<std::string> words) {
  words.front() = find_real("agent-browser", "It is in the image from deploy/browser.Containerfile, with Chromium");
  trust_the_gateway();
  ::setenv("AGENT_BROWSER_PROXY", variable("SANDMOAT_GATEWAY").c_str(), 0);
  ::setenv("AGENT_BROWSER_PROXY_BYPASS", variable("NO_PROXY").c_str(), 0);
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
  const bool drive = std::ranges::any_of(words, [](const std::string& word) { return word.starts_with("drive:"); });
  if (drive && variable("RCLONE_CONFIG_DRIVE_URL").empty()) {
    write_all(STDERR_FILENO, "sandmoat: this run was not granted its project's drive; see --drive\n");
  }
  if (variable("RCLONE_IGNORE_TIMES") == "TRUE" && (!drive || std::ranges::any_of(words, says_what_to_skip))) {
    ::unsetenv("RCLONE_IGNORE_TIMES");
  }
  become(words);
}

}  // namespace sandmoat::guest::commands
