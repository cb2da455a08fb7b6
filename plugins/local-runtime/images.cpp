#include "images.hpp"

#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>
#include <thread>

#include <nlohmann/json.hpp>

#include <sandmoat/digest.hpp>
#include <sandmoat/random.hpp>
#include <sandmoat/scope_guard.hpp>

#include "image_survey.hpp"
#include "spawn.hpp"
#include "text.hpp"

namespace sandmoat::local {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_image_environment = 64 * KiB;

Error bad_image(const std::string& name, const std::string& problem) {
  return {code::sandbox_failed, "the image " + name + " " + problem};
}

// Runs skopeo or umoci, and reports its progress. If it fails, this returns the last line that it printed.
std::optional<std::string> run_image_tool(std::vector<std::string> command, const Images::Progress& progress,
                                          const std::stop_token& stop) {
  const std::string tool = command.front();
  command.front() = system_program(tool);
  if (command.front().empty()) throw Error(code::unsupported, "this image needs skopeo and umoci; install " + tool);
  std::string last_line = tool + " failed";
  RunOptions options;
  options.environment = environ;  // It has the operator's proxy and registry login.
  options.stop = stop;
  options.on_line = [&](const std::string& line) {
    last_line = line;
    if (line.starts_with("Copying ")) progress(line);
  };
  const int status = run_to_end(std::move(command), options).status;
  if (stop.stop_requested()) throw Error(code::unavailable, "the image was not fetched in time");
  return status == 0 ? std::nullopt : std::optional(last_line);
}

// An image may have folders that their owner cannot write to, and so cannot delete.
void open_folders(const fs::path& tree) {
  std::error_code ignored;
  for (fs::recursive_directory_iterator entry(tree, ignored); entry != end(entry); entry.increment(ignored)) {
    if (!fs::is_directory(entry->symlink_status(ignored))) continue;
    fs::permissions(*entry, fs::perms::owner_all, fs::perm_options::add, ignored);
  }
}

void discard(const fs::path& tree) {
  open_folders(tree);
  std::error_code ignored;
  fs::remove_all(tree, ignored);
}

Environment environment_in(const std::string& name, const std::string& bundle) {
  const auto config = nlohmann::json::parse(contents(bundle + "/config.json"), nullptr, false);
  if (!config.is_object()) throw bad_image(name, "is damaged; delete " + bundle);
  Environment env;
  std::size_t total = 0;
  for (const std::string entry : config.at("process").at("env")) {
    const std::size_t equals = entry.find('=');
    total += entry.size();
    if (equals == 0 || equals == std::string::npos || entry.find('\0') != std::string::npos) continue;
    env[entry.substr(0, equals)] = entry.substr(equals + 1);
  }
  if (total > max_image_environment) throw bad_image(name, "has more than 64KiB of variables");
  env.erase("TERM");  // umoci adds it, for a terminal that may not be there.
  return env;
}

}  // namespace

Image Images::get(const std::string& name, const Progress& progress, const std::stop_token& stop) const {
  std::string identity = name;
  if (name.starts_with('/')) {
    struct stat status{};
    if (::stat(name.c_str(), &status) < 0) throw bad_image(name, "cannot be read: " + errno_text(errno));
    if (S_ISDIR(status.st_mode) && ::stat((name + "/index.json").c_str(), &status) < 0) {
      const std::string list = folder_ + "/" + sha256_hex(name + version_of(status)).substr(0, 32) + ".open-parts";
      return surveyed({.root = name, .open_parts = list}, stop);
    }
    if (!S_ISREG(status.st_mode)) throw bad_image(name, "is neither a folder nor an archive");
    for (const auto number : {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec}) {
      identity += " " + std::to_string(number);
    }
  }
  const std::string place = folder_ + "/" + sha256_hex(identity).substr(0, 32);
  const auto is_there = [&] { return ::access(place.c_str(), F_OK) == 0; };
  if (!is_there()) {
    if (::mkdir(folder_.c_str(), 0700) < 0 && errno != EEXIST) checked(-1, folder_);
    const Fd lock(checked(::open((place + ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600), folder_));
    for (bool told = false; ::flock(lock.get(), LOCK_EX | LOCK_NB) < 0; told = true) {
      if (errno != EWOULDBLOCK) checked(-1, place + ".lock");
      if (stop.stop_requested()) throw Error(code::unavailable, "the image " + name + " is still being fetched");
      if (!told) progress("waiting for another fetch of " + name);
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
    if (!is_there()) unpack(name, place, progress, stop);
  }
  return surveyed({place + "/rootfs", environment_in(name, place), place + "/open-parts"}, stop);
}

// Writes the image's list of open parts, unless that is there. Hosts that do so at once write the same.
Image Images::surveyed(Image image, const std::stop_token& stop) const {
  if (::access(image.open_parts.c_str(), F_OK) == 0) return image;
  const std::string list = list_open_parts(image.root, stop);
  if (::mkdir(folder_.c_str(), 0700) < 0 && errno != EEXIST) checked(-1, folder_);
  const std::string draft = image.open_parts + random_name(".");
  const ScopeGuard clean_up([&] { ::unlink(draft.c_str()); });
  checked(::fsync(make_file(draft, list, 0600).get()), draft);
  checked(::rename(draft.c_str(), image.open_parts.c_str()), image.open_parts);
  return image;
}

void Images::unpack(const std::string& name, const std::string& into, const Progress& progress,
                    const std::stop_token& stop) const {
  // A host that was killed may have left a draft, and a tool that is still writing to it.
  const std::string drafts = into + ".draft";
  discard(drafts);
  const ScopeGuard clean_up([&] { discard(drafts); });
  ::mkdir(drafts.c_str(), 0700);
  std::string draft = drafts + "/XXXXXX";
  if (::mkdtemp(draft.data()) == nullptr) checked(-1, drafts);
  if (draft.find(':') != std::string::npos) throw bad_image(name, "needs a state folder with no ':' in its path");
  const std::string layout = draft + "/layout:image";
  const auto copy_from = [&](const std::string& source, bool verify) {
    std::vector<std::string> command{"skopeo", "--tmpdir", draft, "copy", "--remove-signatures", "--retry-times=2"};
    command.emplace_back("--dest-compress-format=gzip");  // umoci reads zstd only from its version 0.5.
    if (!verify) command.emplace_back("--src-tls-verify=false");
    command.insert(command.end(), {"--", source, "oci:" + layout});
    return run_image_tool(command, progress, stop);
  };

  progress("fetching " + name);
  std::optional<std::string> failure;
  if (name.starts_with('/')) {
    // skopeo would take what follows a colon in the path for a tag.
    const std::string source = draft + "/source";
    fs::create_symlink(name, source);
    failure = copy_from((fs::is_directory(name) ? "oci:" : "oci-archive:") + source, true);
    if (failure && !fs::is_directory(name) && !copy_from("docker-archive:" + source, true)) failure.reset();
    if (failure)
      failure->insert(0, "it must hold one OCI or Docker image, and a Docker archive must not be compressed: ");
  } else {
    failure = copy_from("docker://" + name, !contains(insecure_registries_, name.substr(0, name.find('/'))));
  }
  if (failure) throw bad_image(name, "cannot be fetched: " + *failure);

  // `--rootless` is used for root too, so that the files belong to the caller and no device node is made.
  progress("unpacking " + name);
  const std::string bundle = draft + "/bundle";
  failure = run_image_tool({"umoci", "unpack", "--rootless", "--image", layout, bundle}, progress, stop);
  if (failure) throw bad_image(name, "cannot be unpacked: " + *failure);
  open_folders(bundle);
  checked(::chmod((bundle + "/rootfs").c_str(), 0755), bundle);
  const Fd note(checked(::open((bundle + "/name").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600), bundle));
  write_all(note.get(), name + "\n");
  checked(::syncfs(note.get()), bundle);
  checked(::rename(bundle.c_str(), into.c_str()), into);
}

}  // namespace sandmoat::local
