#pragma once

#include <functional>
#include <map>
#include <memory>

#include "host/prepare/containerfile.hpp"
#include "protocol/tree/entry.hpp"

namespace sandmoat::host {

/// The entries of a build's context.
class BuildContext : public tree::Source {
 public:
  /// The files that were left out so far because they look like secrets.
  [[nodiscard]] virtual const std::vector<std::string>& secrets() const = 0;
};

/// Reads a local folder as `--in` does. It also leaves out each entry for which `leaves_out` holds, with all that is
/// beneath it.
using FolderReader = std::function<std::unique_ptr<BuildContext>(const std::string& folder,
                                                                 std::function<bool(const tree::Entry&)> leaves_out)>;

/// All of the machine that a build is given: a Containerfile, its base images, and what it uses of its own folder.
class BuildInputs {
 public:
  /// `hidden` has the paths that no context may hold. Throws if the Containerfile cannot be used.
  BuildInputs(std::string containerfile, const FolderReader& read_folder, const std::vector<std::string>& hidden);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const std::string& text() const { return text_; }
  /// Each base image as a template would name it, by the name that the Containerfile has for it.
  [[nodiscard]] const std::map<std::string, std::string>& images() const { return images_; }
  /// The result must not outlive this.
  [[nodiscard]] std::unique_ptr<BuildContext> context() const;
  /// A text that changes whenever any of this does. It goes through the whole context.
  [[nodiscard]] std::string digest() const;

 private:
  [[nodiscard]] bool leaves_out(const tree::Entry& entry) const;
  [[nodiscard]] bool is_source(const std::string& name) const;
  [[nodiscard]] std::string image_named(const std::string& name) const;

  std::string path_;
  std::string folder_;
  std::string text_;
  const FolderReader& read_folder_;
  std::vector<std::string> hidden_;  // From `folder_`.
  std::vector<std::string> sources_;
  std::map<std::string, std::string> images_;
  IgnoreList ignored_;
};

}  // namespace sandmoat::host
