#include "image_survey.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <deque>
#include <filesystem>
#include <queue>

#include <sandmoat/runtime.hpp>

#include "holder/etc_files.hpp"
#include "holder/open_parts.hpp"
#include "holder/plan.hpp"

namespace sandmoat::local {
namespace {

constexpr std::size_t max_open_trees = 64;  // Each is a mount.
constexpr std::int64_t max_open_folders = 4096;
constexpr std::int64_t max_open_files = 1024;
constexpr std::int64_t max_open_file_size = 64 * KiB;
constexpr std::int64_t max_open_bytes = 1 * MiB;
constexpr std::size_t max_open_path = 1024;

// Whether a sandbox has its own file or folder at this path, in place of the image's.
bool is_replaced(const std::string& path) {
  const auto is_it = [&](const char* own) { return path == own; };
  constexpr std::array others{"/dev", "/proc", "/sys", "/var/run", "/var/lock", "/etc/mtab", hosts_file, files_folder};
  return std::ranges::any_of(writable_folders, is_it) || std::ranges::any_of(others, is_it) ||
         std::ranges::any_of(own_etc_files, [&](const auto& file) { return is_it(file.first); });
}

bool is_merged(const std::string& path) { return std::ranges::count(merged_folders, path + "/") > 0; }

class Survey {
 public:
  explicit Survey(std::string root) : root_(std::move(root)) {}

  std::string run(const std::stop_token& stop) {
    struct stat status{};
    if (::stat(root_.c_str(), &status) < 0) return "";
    device_ = status.st_dev;
    for (folders_.emplace("", nullptr); !folders_.empty(); folders_.pop()) {
      if (stop.stop_requested()) throw Error(code::unavailable, "the image was not fetched in time");
      const auto& [folder, tree] = folders_.front();
      std::error_code failure;
      for (std::filesystem::directory_iterator entry(root_ + folder, failure); entry != end(entry);
           entry.increment(failure)) {
        visit(folder + "/" + entry->path().filename().string(), tree);
      }
    }
    std::string list;
    for (const Tree& tree : trees_) list += record(tree.kind, tree.top) + tree.records;
    return list;
  }

 private:
  struct Tree {
    std::string top;
    OpenPart kind = OpenPart::whole_tree;
    std::string records;
  };

  static std::string record(OpenPart kind, const std::string& path) { return static_cast<char>(kind) + path + '\0'; }

  // `tree` is the one that holds `path`, or null.
  void visit(const std::string& path, Tree* tree) {
    if (is_replaced(path)) return;
    struct stat status{};
    const bool reachable =
        path.size() <= max_open_path && ::lstat((root_ + path).c_str(), &status) == 0 && status.st_dev == device_;
    if (tree == nullptr) {
      if (reachable && trees_.size() < max_open_trees && !is_merged(path) && admit(status)) {
        tree = &trees_.emplace_back(Tree{.top = path});
      }
    } else if (reachable && admit(status)) {
      tree->records += record(OpenPart::within, path);
    } else {
      tree->kind = OpenPart::mixed_tree;
    }
    constexpr mode_t listable = S_IROTH | S_IXOTH;
    if (reachable && S_ISDIR(status.st_mode) && (status.st_mode & listable) == listable) folders_.emplace(path, tree);
  }

  // Whether this is open to all and within the limits. If so, it is counted toward them.
  bool admit(const struct stat& status) {
    if (S_ISDIR(status.st_mode)) return (status.st_mode & S_IRWXO) == S_IRWXO && ++folder_count_ <= max_open_folders;
    constexpr mode_t open_file = S_IROTH | S_IWOTH;
    const bool fits =
        status.st_size <= std::min(max_open_file_size, max_open_bytes - bytes_) && file_count_ < max_open_files;
    if (!S_ISREG(status.st_mode) || (status.st_mode & open_file) != open_file || !fits) return false;
    ++file_count_;
    bytes_ += status.st_size;
    return true;
  }

  std::string root_;
  dev_t device_ = 0;
  std::queue<std::pair<std::string, Tree*>> folders_;
  std::deque<Tree> trees_;
  std::int64_t folder_count_ = 0;
  std::int64_t file_count_ = 0;
  std::int64_t bytes_ = 0;
};

}  // namespace

std::string list_open_parts(const std::string& root, const std::stop_token& stop) { return Survey(root).run(stop); }

}  // namespace sandmoat::local
