#include "protocol/snapshot/item.hpp"

namespace sandmoat::snapshot {

std::uint64_t Item::data_size() const {
  std::uint64_t total = extents.empty() ? size : 0;
  for (std::size_t index = 1; index < extents.size(); index += 2) total += extents[index];
  return total;
}

DataCursor::DataCursor(const Item& file)
    : extents_(file.extents.empty() ? std::vector<std::uint64_t>{0, file.size} : file.extents) {
  advance(0);
}

void DataCursor::advance(std::uint64_t count) {
  done_ += count;
  while (index_ < extents_.size() && done_ == extents_[index_ + 1]) {
    index_ += 2;
    done_ = 0;
  }
}

std::string path_in_sandbox(const std::string& path) {
  for (const Root& root : roots) {
    if (tree::within(path, root.name)) return tree::join(root.path, tree::beneath(path, root.name));
  }
  return path;
}

}  // namespace sandmoat::snapshot
