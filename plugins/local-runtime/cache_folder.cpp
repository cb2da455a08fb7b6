#include "cache_folder.hpp"

#include <filesystem>

#include <sandmoat/random.hpp>

#include "text.hpp"

namespace sandmoat::local {
namespace {

constexpr const char* aside_prefix = "old-";

// Empty if there is no such folder, or `operation` has LOCK_NB and another has the lock.
Fd lock_if_there(const std::string& path, int operation) {
  if (::access(path.c_str(), F_OK) < 0) return {};
  try {
    Fd folder = lock_folder(path, operation);
    // It may have been renamed while this waited for the lock.
    struct stat locked{};
    struct stat named{};
    const bool same = folder && ::fstat(folder.get(), &locked) == 0 && ::stat(path.c_str(), &named) == 0 &&
                      locked.st_ino == named.st_ino;
    return same ? std::move(folder) : Fd();
  } catch (const Error& error) {
    if (error.code() == code::not_found) return {};
    throw;
  }
}

}  // namespace

bool CacheFolder::has(const std::string& id) const { return ::access(path_of(id).c_str(), F_OK) == 0; }

void CacheFolder::create() const {
  if (::mkdir(path_.c_str(), 0700) < 0 && errno != EEXIST) checked(-1, path_);
}

Fd CacheFolder::use(const std::string& id) const {
  Fd folder = lock_if_there(path_of(id), LOCK_SH);
  if (folder) ::futimens(folder.get(), nullptr);  // This is its `used_at`.
  return folder;
}

std::vector<CacheEntry> CacheFolder::list() const {
  std::vector<CacheEntry> entries;
  std::error_code missing;
  for (const auto& found : std::filesystem::directory_iterator(path_, missing)) {
    const std::string id = found.path().filename();
    struct stat status{};
    if (id.find('.') != std::string::npos || ::lstat(found.path().c_str(), &status) < 0 || !S_ISDIR(status.st_mode)) {
      continue;
    }
    entries.push_back({.id = id,
                       .used_at = Time(Duration(status.st_mtim.tv_sec * 1000 + status.st_mtim.tv_nsec / 1'000'000)),
                       .in_use = !lock_if_there(found.path(), LOCK_EX | LOCK_NB),
                       .replaced = id.starts_with(aside_prefix)});
  }
  return entries;
}

std::string CacheFolder::set_aside(const std::string& id) const {
  std::string aside = random_name(aside_prefix);
  checked(::rename(path_of(id).c_str(), path_of(aside).c_str()), path_of(id));
  return aside;
}

std::optional<std::string> CacheFolder::take(const std::string& id) const {
  if (id.empty() || id.find_first_of("/.") != std::string::npos) return std::nullopt;
  const Fd lock = lock_if_there(path_of(id), LOCK_EX | LOCK_NB);
  if (!lock) return std::nullopt;
  return path_of(set_aside(id));
}

}  // namespace sandmoat::local
