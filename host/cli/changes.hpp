#pragma once

#include <set>

#include "host/cli/copy.hpp"

namespace sandmoat::host::cli {

/// `--patch` and `--changes`: what a run did to its inputs. They are compared on this side, by git, with a copy that
/// was taken before they went in. So the sandbox needs no git, and an edit that the caller makes meanwhile is not
/// undone.
class Changes : public Interface {
 public:
  /// Checks that it can write where the flags say, and takes that copy. Without either flag it does nothing.
  Changes(const Options& options, std::vector<Input> inputs, const std::stop_token& stop);
  ~Changes() override;

  [[nodiscard]] bool wanted() const { return patch_ || folder_; }
  void collect(const Client& client, const std::string& run, const std::stop_token& stop);

 private:
  [[nodiscard]] std::string place_of(const Input& input) const;
  [[nodiscard]] std::string git(std::vector<std::string> arguments, int output = -1) const;
  void snapshot(const std::stop_token& stop);
  std::size_t fetch(const Client& client, const std::string& run, const Input& input,
                    const std::stop_token& stop) const;
  [[nodiscard]] std::vector<std::string> changed(const char* filter) const;
  void keep_what_is_not_gone(const Client& client, const std::string& run) const;
  void save_files(const std::vector<std::string>& listing) const;

  std::vector<Input> inputs_;
  Fd patch_;
  Fd folder_;
  std::string scratch_;
  std::string baseline_;  // A git tree.
  bool had_out_ = false;
  std::set<std::string> links_;  // And devices.
};

}  // namespace sandmoat::host::cli
