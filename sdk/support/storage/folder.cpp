// Storage in a folder. It follows no link beneath that, and takes only files and folders for what they are.
#include <sys/stat.h>

#include <filesystem>

#include <sandmoat/digest.hpp>
#include <sandmoat/random.hpp>
#include <sandmoat/text.hpp>

#include "file_reader.hpp"
#include "paths.hpp"
#include "reserve.hpp"
#include "storage.hpp"

namespace sandmoat::storage {
namespace {

namespace fs = std::filesystem;

constexpr const char* drafts = ".uploads";
constexpr std::chrono::hours draft_life{49};  // Longer than any upload can be silent.

Entry entry_of(std::string key, const struct stat& status) {
  if (S_ISDIR(status.st_mode)) return {std::move(key), true, 0, status.st_mtime};
  return {std::move(key), false, status.st_size, status.st_mtime,
          std::to_string(status.st_ino) + "-" + std::to_string(status.st_size) + "-" + std::to_string(status.st_mtime) +
              "." + std::to_string(status.st_mtim.tv_nsec)};
}

std::string draft_prefix(const std::string& key) { return sha256_hex(key).substr(0, 32) + "-"; }

class Folder : public Storage {
 public:
  explicit Folder(std::string root) : root_(std::move(root)) {}

  [[nodiscard]] std::string location() const override { return root_; }

  void walk(const std::string& key, const Visit& visit) override {
    for (std::vector<std::string> left{key}; !left.empty();) {
      const std::string next = std::move(left.back());
      left.pop_back();
      const Fd folder = open(next, false);
      struct stat status{};
      if (!folder) continue;
      stored(::fstat(folder.get(), &status), next);
      visit(entry_of(next, status));
      for (const fs::directory_entry& child : fs::directory_iterator(root_ + "/" + next)) {
        const std::string name = child.path().filename();
        if (::fstatat(folder.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) < 0) {
          if (errno == ENOENT) continue;
          stored(-1, joined(next, name));
        }
        if (S_ISDIR(status.st_mode)) left.push_back(joined(next, name));
        if (S_ISREG(status.st_mode)) visit(entry_of(joined(next, name), status));
      }
    }
  }

  std::optional<Entry> find(const std::string& key) override {
    const Fd folder = open(parent_of(key), false);
    struct stat status{};
    if (!folder) return std::nullopt;
    if (::fstatat(folder.get(), name_of(key).c_str(), &status, AT_SYMLINK_NOFOLLOW) < 0 && errno != ENOENT)
      stored(-1, key);
    return S_ISREG(status.st_mode) ? std::optional(entry_of(key, status)) : std::nullopt;
  }

  std::unique_ptr<Reader> read(const Entry& file, std::int64_t first, std::int64_t length,
                               const std::stop_token& /*stop*/) override {
    const Fd folder = open(parent_of(file.path), false);
    if (!folder) return nullptr;
    Fd opened(::openat(folder.get(), name_of(file.path).c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    if (!opened && errno == ENOENT) return nullptr;
    struct stat status{};
    stored(opened ? ::fstat(opened.get(), &status) : -1, file.path);
    if (entry_of("", status).version != file.version) return nullptr;
    return std::make_unique<FileReader>(std::move(opened), first, length);
  }

  std::unique_ptr<Upload> upload(const std::string& key, bool lasting, const std::stop_token& /*stop*/) override {
    Fd folder = open(drafts, true);
    if (!swept_.exchange(true)) sweep();
    if (lasting) require_reserve(folder);
    return std::make_unique<Draft>(*this, std::move(folder), key, lasting);
  }

  void abandon(const std::string& key) override {
    const std::string prefix = draft_prefix(key);
    std::error_code missing;
    for (const fs::directory_entry& draft : fs::directory_iterator(root_ + "/" + drafts, missing)) {
      if (draft.path().filename().string().starts_with(prefix)) fs::remove(draft, missing);
    }
  }

  void make_folder(const std::string& key) override {
    require_reserve(open("", true));
    open(key, true);
  }

  void remove(const std::string& key, bool folder) override {
    const Fd parent = open(parent_of(key), false);
    if (!parent) return;
    if (folder) {
      fs::remove_all(root_ + "/" + key);
    } else if (::unlinkat(parent.get(), name_of(key).c_str(), 0) < 0 && errno != ENOENT) {
      stored(-1, key);
    }
    stored(::fsync(parent.get()), key);
  }

  void move(const std::string& from, const std::string& to, bool /*folder*/) override {
    const Fd target = open(parent_of(to), true);
    stored(::renameat(open(parent_of(from), true).get(), name_of(from).c_str(), target.get(), name_of(to).c_str()), to);
    stored(::fsync(target.get()), to);
  }

 private:
  class Draft : public Upload {
   public:
    Draft(Folder& storage, Fd folder, std::string key, bool lasting)
        : storage_(storage),
          folder_(std::move(folder)),
          key_(std::move(key)),
          lasting_(lasting),
          file_(stored(::openat(folder_.get(), name_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644), key_)) {}
    ~Draft() override { ::unlinkat(folder_.get(), name_.c_str(), 0); }

    void write(std::string_view bytes) override {
      write_stored(file_, bytes, key_);
      if (lasting_) require_reserve(file_);
    }
    void prepare() override { stored(lasting_ ? ::fsync(file_.get()) : 0, key_); }
    std::string commit() override {
      const Fd target = storage_.open(parent_of(key_), true);
      struct stat status{};
      stored(::fstat(file_.get(), &status), key_);
      stored(::close(file_.release()), key_);
      stored(::renameat(folder_.get(), name_.c_str(), target.get(), name_of(key_).c_str()), key_);
      stored(lasting_ ? ::fsync(target.get()) : 0, key_);
      return entry_of("", status).version;
    }

   private:
    Folder& storage_;
    Fd folder_;
    std::string key_;
    bool lasting_;
    std::string name_ = draft_prefix(key_) + to_hex(random_bytes(16));
    Fd file_;
  };

  // Empty if it is no folder, unless that is to be made.
  Fd open(const std::string& key, bool make) {
    if (make) ::mkdir(root_.c_str(), 0700);  // A failure shows in the next step.
    Fd folder(::open(root_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    for (const fs::path& name : fs::path(key)) {
      if (!folder) break;
      if (make && ::mkdirat(folder.get(), name.c_str(), 0755) == 0) stored(::fsync(folder.get()), key);
      const int next = ::openat(folder.get(), name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
      const int failure = errno;
      folder.reset(next);
      errno = failure;
    }
    if (!folder && (make || (errno != ENOENT && errno != ENOTDIR && errno != ELOOP))) stored(-1, root_ + "/" + key);
    return folder;
  }

  // What hosts that died have left.
  void sweep() {
    std::error_code gone;
    for (const fs::directory_entry& draft : fs::directory_iterator(root_ + "/" + drafts)) {
      if (draft.last_write_time(gone) < fs::file_time_type::clock::now() - draft_life) fs::remove(draft, gone);
    }
  }

  std::string root_;
  std::atomic<bool> swept_ = false;
};

}  // namespace

std::unique_ptr<Storage> folder_storage(std::string folder) { return std::make_unique<Folder>(std::move(folder)); }

}  // namespace sandmoat::storage
