#pragma once

#include "protocol/snapshot/item.hpp"

namespace sandmoat::snapshot {

/// Passes on the items of a source that is not trusted, and throws at the first that a snapshot cannot hold. Each item
/// must lie in a folder that came before it, so no path leads through a link. Its memory does not grow with the tree.
class Checker : public Source {
 public:
  /// What is said about the items that were `skipped`, which are not passed on.
  struct Skipped {
    std::uint64_t count = 0;
    std::vector<Item> first;
  };
  static constexpr std::size_t max_skipped_names = 20;

  Checker(Source& items, std::uint64_t max_data) : items_(items), max_data_(max_data) {}

  std::optional<Item> next() override;
  std::size_t read(std::span<char> buffer) override { return items_.read(buffer); }

  [[nodiscard]] std::uint64_t count() const { return count_ - skipped_.count; }
  [[nodiscard]] std::uint64_t data_size() const { return data_size_; }
  /// Whether the workspace has more than it has in a new sandbox.
  [[nodiscard]] bool fills_workspace() const { return fills_workspace_; }
  [[nodiscard]] const Skipped& skipped() const { return skipped_; }

 private:
  void check_place(const Item& item);
  void check_contents(Item& item);

  Source& items_;
  std::uint64_t max_data_;
  std::uint64_t count_ = 0;
  std::uint64_t data_size_ = 0;
  std::uint64_t apparent_size_ = 0;
  std::vector<std::string> open_folders_;
  std::vector<std::string> roots_seen_;
  Skipped skipped_;
  bool fills_workspace_ = false;
};

}  // namespace sandmoat::snapshot
