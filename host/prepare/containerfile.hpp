#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace sandmoat::host {

/// What a Containerfile takes from outside. buildah reads the file itself, in a sandbox that has only this. So what is
/// overlooked here makes a build fail, and never lets it see more.
struct ContainerfileNeeds {
  /// The images that it starts from or copies from, with its `ARG`s filled in, by each name that buildah may ask for.
  std::map<std::string, std::string> images;
  /// Globs for the names at the top of the context that it uses, or `*` if that cannot be told.
  std::vector<std::string> sources;
};

ContainerfileNeeds needs_of(std::string_view containerfile);

/// The patterns of a `.containerignore`. buildah applies them too, so where this is unsure, it leaves nothing out.
class IgnoreList {
 public:
  explicit IgnoreList(std::string_view text);
  [[nodiscard]] bool leaves_out(const std::string& path, bool is_folder) const;

 private:
  struct Pattern {
    std::string glob;
    bool is_exception = false;
    bool at_any_depth = false;
  };
  std::vector<Pattern> patterns_;
};

}  // namespace sandmoat::host
