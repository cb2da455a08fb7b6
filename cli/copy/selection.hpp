#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cli/options.hpp"

namespace sandmoat::cli {

/// `--exclude` and `--include`. A glob without a slash matches a name at any depth. One with a slash matches a path,
/// from its input's folder or from the workspace. A glob that matches a folder covers all that is in it.
class Selection {
 public:
  Selection() = default;
  /// Throws for a glob that is empty.
  explicit Selection(const SelectionOptions& options);

  /// The same selection for an input, in which a glob may also start with the input's own path on this machine.
  [[nodiscard]] Selection for_source(const std::filesystem::path& source) const;

  /// `path` starts at the workspace, and lies within the input whose destination is `input`.
  [[nodiscard]] bool excludes(const std::string& path, const std::string& input) const;
  [[nodiscard]] bool includes(const std::string& path, const std::string& input) const;

 private:
  std::vector<std::string> excluded_;
  std::vector<std::string> included_;
};

/// Whether a local file has one of the names under which tools keep secrets. `path` starts within its input.
bool looks_secret(const std::string& path, const std::filesystem::path& local);

/// Whether tools make a file or folder of this name by themselves, as a cache.
bool is_cache_name(const std::string& name);
/// Whether package managers install into a folder of this name.
bool is_dependencies_name(const std::string& name);
/// Whether a file of this name shows that its folder is a virtual environment or a cache.
bool is_generated_marker(const std::string& name);

}  // namespace sandmoat::cli
