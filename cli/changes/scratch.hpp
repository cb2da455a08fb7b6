#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <sandmoat/types.hpp>

namespace sandmoat::cli {

/// A temporary folder with a git repository of this program's own making. It is the only one that git is started in.
class Scratch : public Interface {
 public:
  /// A patch names binary contents by their ids, so `sha256` must agree with the repository that it is for.
  explicit Scratch(bool sha256);
  ~Scratch() override { remove(); }

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
  /// Any thread may call it.
  void remove() const;

  struct Call {
    std::vector<std::string> arguments;
    std::filesystem::path work_tree;
    std::vector<std::string> paths;  ///< For its stdin, each with a NUL after it.
    std::string index = "index";     ///< The name of the index file to use.
  };
  /// Runs git with none of the user's configuration, so that nothing in a work tree can name a program for it to
  /// run. Returns the file with its output, which the next call replaces.
  std::filesystem::path git(Call call) const;
  /// The same, for output that is a list with a NUL after each item.
  [[nodiscard]] std::vector<std::string> git_list(Call call) const;
  /// Whether the user's or the machine's git configuration has a setting.
  [[nodiscard]] bool user_has_set(const std::string& key) const;

 private:
  [[nodiscard]] int spawn(Call call, std::vector<std::string> environment) const;

  std::filesystem::path folder_;
};

/// Makes or replaces a file, and throws if it cannot.
void write_scratch_file(const std::filesystem::path& path, std::string_view contents);

}  // namespace sandmoat::cli
