#include "images.hpp"

#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>
#include <set>
#include <thread>

#include <nlohmann/json.hpp>

#include <sandmoat/digest.hpp>
#include <sandmoat/random.hpp>
#include <sandmoat/scope_guard.hpp>
#include <sandmoat/spawn.hpp>

#include "image_survey.hpp"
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

std::string short_digest(const std::string& text) { return sha256_hex(text).substr(0, 32); }

// The name of the image's folder. It is empty for a root folder, which is used in place.
std::string id_of(const std::string& name, const std::string& version) {
  if (!version.empty()) return short_digest(name + " built " + version);
  if (!name.starts_with('/')) return short_digest(name);
  struct stat status{};
  if (::stat(name.c_str(), &status) < 0) throw bad_image(name, "cannot be read: " + errno_text(errno));
  if (S_ISDIR(status.st_mode) && ::stat((name + "/index.json").c_str(), &status) < 0) return "";
  if (!S_ISREG(status.st_mode)) throw bad_image(name, "is neither a folder nor an archive");
  std::string identity = name;
  for (const auto number : {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec}) {
    identity += " " + std::to_string(number);
  }
  return short_digest(identity);
}

std::string name_in(const std::string& bundle) {
  const std::string line = contents(bundle + "/name");
  return line.substr(0, line.rfind('\n'));
}

// The name, with the digest of the manifest that umoci unpacked.
std::string identity_in(const std::string& bundle) {
  std::string name = name_in(bundle);
  if (!name.starts_with('/') && name.find('@') != std::string::npos) return name;
  const auto notes = nlohmann::json::parse(contents(bundle + "/umoci.json"), nullptr, false);
  const nlohmann::json::json_pointer walk("/from_descriptor_path/descriptor_walk");
  if (!notes.is_object() || !notes.contains(walk) || notes.at(walk).empty()) return name;
  return name + "@" + notes.at(walk).back().value("digest", "");
}

std::int64_t size_of(const std::string& tree) {
  std::int64_t size = 0;
  std::error_code ignored;
  for (fs::recursive_directory_iterator entry(tree, ignored); entry != end(entry); entry.increment(ignored)) {
    struct stat status{};
    if (::lstat(entry->path().c_str(), &status) < 0) continue;
    size += status.st_blocks * S_BLKSIZE / static_cast<std::int64_t>(S_ISDIR(status.st_mode) ? 1 : status.st_nlink);
  }
  return size;
}

// Measuring is slow, so the result is noted. The folder's time stays, since it says when the image was last used.
void write_size(const std::string& bundle, std::int64_t size) {
  std::error_code ignored;
  const auto used_at = fs::last_write_time(bundle, ignored);
  const Fd file(::open((bundle + "/size").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  if (file) write_all(file.get(), std::to_string(size));
  fs::last_write_time(bundle, used_at, ignored);
}

}  // namespace

// The sole right to fetch an image of one name, and a folder to do it in.
struct Images::Workplace {
  Fd lock;
  ScopeGuard clean_up;
  std::string folder;

  [[nodiscard]] std::string layout() const { return folder + "/layout"; }
};

Image Images::get(const std::string& image, const std::string& version, const Progress& progress,
                  const std::stop_token& stop) const {
  const std::string id = id_of(image, version);
  if (id.empty()) {
    struct stat status{};
    checked(::stat(image.c_str(), &status), image);
    const std::string list = folder_.path_of(short_digest(image + version_of(status)) + ".open-parts");
    return surveyed({.root = image, .open_parts = list, .identity = image}, stop);
  }
  Fd in_use = folder_.use(id);
  while (!in_use) {
    const Workplace work = begin_work(image, progress, stop);
    if (!folder_.has(id)) {
      if (!version.empty()) throw bad_image(image, "was removed a moment ago; start the run again");
      progress("fetching " + image);
      copy_to_layout(image, image, work, progress, stop);
      progress("unpacking " + image);
      unpack(image, id, work, stop);
    }
    in_use = folder_.use(id);
  }
  const std::string place = folder_.path_of(id);
  return surveyed(
      {place + "/rootfs", environment_in(image, place), place + "/open-parts", identity_in(place), std::move(in_use)},
      stop);
}

std::optional<std::string> Images::identify(const std::string& image, const std::string& version) {
  const std::string id = image.empty() ? "" : id_of(image, version);
  if (id.empty()) return image;
  const Fd in_use = folder_.use(id);
  return in_use ? std::optional(identity_in(folder_.path_of(id))) : std::nullopt;
}

std::vector<CacheEntry> Images::list() {
  std::vector<CacheEntry> entries = folder_.list();
  // Of the copies of one name, only the one that was used last is still wanted.
  std::ranges::sort(entries, std::greater(), &CacheEntry::used_at);
  std::set<std::string> names;
  for (CacheEntry& entry : entries) {
    const std::string place = folder_.path_of(entry.id);
    const std::string size = contents(place + "/size");
    entry.name = identity_in(place);
    entry.size = number(size);
    // An earlier release noted no size. One that was set aside may be in the middle of its removal.
    if (size.empty() && !entry.replaced) write_size(place, entry.size = size_of(place));
    entry.replaced = entry.replaced || !names.insert(name_in(place)).second;
  }
  return entries;
}

bool Images::remove(const std::string& id) {
  const auto path = folder_.take(id);
  if (path) discard(*path);
  return path.has_value();
}

void Images::copy_out(const std::string& image, const std::string& path, const Progress& progress,
                      const std::stop_token& stop) {
  if (id_of(image, "").empty()) throw bad_image(image, "is not an OCI layout");
  const Workplace work = begin_work(image, progress, stop);
  progress("fetching " + image);
  copy_to_layout(image, image, work, progress, stop);
  checked(::rename(work.layout().c_str(), path.c_str()), path);
}

void Images::add(const std::string& image, const std::string& version, const std::string& path,
                 const std::stop_token& stop) {
  const auto silent = [](std::string_view /*line*/) {};
  const Workplace work = begin_work(image, silent, stop);
  copy_to_layout(image, path, work, silent, stop);
  unpack(image, id_of(image, version), work, stop);
}

// Writes the image's list of open parts, unless that is there. Hosts that do so at once write the same.
Image Images::surveyed(Image image, const std::stop_token& stop) const {
  if (::access(image.open_parts.c_str(), F_OK) == 0) return image;
  const std::string list = list_open_parts(image.root, stop);
  folder_.create();
  const std::string draft = image.open_parts + random_name(".");
  const ScopeGuard clean_up([&] { ::unlink(draft.c_str()); });
  checked(::fsync(make_file(draft, list, 0600).get()), draft);
  checked(::rename(draft.c_str(), image.open_parts.c_str()), image.open_parts);
  return image;
}

Images::Workplace Images::begin_work(const std::string& image, const Progress& progress,
                                     const std::stop_token& stop) const {
  const std::string stem = folder_.path_of(short_digest(image));
  if (stem.find(':') != std::string::npos) throw bad_image(image, "needs a state folder with no ':' in its path");
  folder_.create();
  Workplace work;
  work.lock.reset(checked(::open((stem + ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600), stem + ".lock"));
  for (bool told = false; ::flock(work.lock.get(), LOCK_EX | LOCK_NB) < 0; told = true) {
    if (errno != EWOULDBLOCK) checked(-1, stem + ".lock");
    if (stop.stop_requested()) throw Error(code::unavailable, "the image " + image + " is still being fetched");
    if (!told) progress("waiting for another fetch of " + image);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  // A host that was killed may have left a draft, and a tool that is still writing to it.
  const std::string drafts = stem + ".draft";
  discard(drafts);
  work.clean_up = ScopeGuard([drafts] { discard(drafts); });
  ::mkdir(drafts.c_str(), 0700);
  work.folder = drafts + "/XXXXXX";
  if (::mkdtemp(work.folder.data()) == nullptr) checked(-1, drafts);
  return work;
}

// `source` is the image's name, or else the archive that it was built into.
void Images::copy_to_layout(const std::string& image, const std::string& source, const Workplace& work,
                            const Progress& progress, const std::stop_token& stop) const {
  const auto copy_from = [&](const std::string& from, bool verify) {
    std::vector<std::string> command{"skopeo", "--tmpdir", work.folder, "copy", "--remove-signatures"};
    command.emplace_back("--retry-times=2");
    // umoci reads zstd only from its version 0.5. What was built here is not compressed, and need not be.
    command.emplace_back(source == image ? "--dest-compress-format=gzip" : "--dest-oci-accept-uncompressed-layers");
    if (!verify) command.emplace_back("--src-tls-verify=false");
    command.insert(command.end(), {"--", from, "oci:" + work.layout() + ":image"});
    return run_image_tool(command, progress, stop);
  };

  std::optional<std::string> failure;
  if (source.starts_with('/')) {
    // skopeo would take what follows a colon in the path for a tag.
    const std::string link = work.folder + "/source";
    fs::create_symlink(source, link);
    failure = copy_from((fs::is_directory(source) ? "oci:" : "oci-archive:") + link, true);
    if (failure && !fs::is_directory(source) && !copy_from("docker-archive:" + link, true)) failure.reset();
    if (failure)
      failure->insert(0, "it must hold one OCI or Docker image, and a Docker archive must not be compressed: ");
  } else {
    failure = copy_from("docker://" + image, !contains(insecure_registries_, image.substr(0, image.find('/'))));
  }
  if (failure) throw bad_image(image, "cannot be fetched: " + *failure);
}

void Images::unpack(const std::string& image, const std::string& id, const Workplace& work,
                    const std::stop_token& stop) const {
  // `--rootless` is used for root too, so that the files belong to the caller and no device node is made.
  const std::string bundle = work.folder + "/bundle";
  const auto failure = run_image_tool(
      {"umoci", "unpack", "--rootless", "--image", work.layout() + ":image", bundle}, [](std::string_view /*line*/) {},
      stop);
  if (failure) throw bad_image(image, "cannot be unpacked: " + *failure);
  open_folders(bundle);
  checked(::chmod((bundle + "/rootfs").c_str(), 0755), bundle);
  write_size(bundle, size_of(bundle));
  checked(::syncfs(make_file(bundle + "/name", image + "\n", 0600).get()), bundle);
  if (folder_.has(id)) folder_.set_aside(id);
  checked(::rename(bundle.c_str(), folder_.path_of(id).c_str()), folder_.path_of(id));
  // Nothing can image the older copies any more. One that a sandbox still uses goes the next time, or with a prune.
  for (const CacheEntry& other : folder_.list()) {
    if (other.id == id || name_in(folder_.path_of(other.id)) != image) continue;
    if (const auto path = folder_.take(other.id)) discard(*path);
  }
}

}  // namespace sandmoat::local
