#pragma once

#include <functional>
#include <map>
#include <string>

#include "protocol/tree/entry.hpp"

namespace sandmoat::cli {

/// Chooses the links of a download that can be made on this machine. Such a link is relative, and leads through real
/// folders to something that came with the download or to nothing. So it cannot show anything that was here before,
/// inside the folder or outside it, by itself or through the links of this download or a later one.
class InnerLinks {
 public:
  /// Paths start at the open folder `root`. `top` is the folder beneath it that the download brings.
  InnerLinks(int root, std::string top) : root_(root), top_(std::move(top)) {}

  /// Notes an entry that has been written.
  void note(const tree::Entry& entry);
  /// Holds a link back until all that it may lead to has been written.
  void hold(tree::Entry link);
  /// Passes each link that may be made to `make`, which says whether it was, and each other one to `refuse`.
  void settle(const std::function<bool(const tree::Entry&)>& make,
              const std::function<void(const tree::Entry&)>& refuse);

 private:
  enum class Verdict : std::uint8_t { inside, outside, behind_a_held_link };
  [[nodiscard]] Verdict judge(const tree::Entry& link) const;
  [[nodiscard]] bool is_absent(const std::string& path) const;

  int root_;
  std::string top_;
  std::map<std::string, tree::Kind> written_;
  std::map<std::string, tree::Entry> held_;
};

}  // namespace sandmoat::cli
