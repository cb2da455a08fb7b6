#pragma once

#include <optional>
#include <string>
#include <vector>

#include <sandmoat/cache.hpp>

namespace sandmoat::local {

/// A folder of cached trees that hosts share. Whoever uses a tree holds a shared lock on its folder, which ends with
/// that host. A tree is renamed before it is deleted, so none is ever found half gone.
class CacheFolder {
 public:
  explicit CacheFolder(std::string path) : path_(std::move(path)) {}

  [[nodiscard]] std::string path_of(const std::string& id) const { return path_ + "/" + id; }
  [[nodiscard]] bool has(const std::string& id) const;
  /// Makes the folder itself, unless that is there.
  void create() const;

  /// Keeps a tree from being removed while the result is open. Empty if there is none.
  [[nodiscard]] Fd use(const std::string& id) const;
  /// Every tree, without its name and size. Those that were set aside are `replaced`.
  [[nodiscard]] std::vector<CacheEntry> list() const;
  /// Frees a tree's id for another, and returns its new one. Sandboxes that use it go on doing so.
  std::string set_aside(const std::string& id) const;  // NOLINT(modernize-use-nodiscard)
  /// Sets a tree aside for the caller to delete, and returns its path. Empty if it is in use or gone.
  [[nodiscard]] std::optional<std::string> take(const std::string& id) const;

 private:
  std::string path_;
};

}  // namespace sandmoat::local
