#include "protocol/snapshot/checker.hpp"

#include <climits>

#include <sandmoat/error.hpp>

#include "protocol/wire/printable.hpp"

namespace sandmoat::snapshot {
namespace {

Error refused(const Item& item, const std::string& problem, const char* code = code::invalid) {
  return {code, "'" + wire::printable(item.path.substr(0, 300)) + "' " + problem};
}

bool lies_in_a_root(const std::string& path) {
  return tree::normalize(path) == path &&
         std::ranges::any_of(roots, [&](const Root& root) { return tree::within(path, root.name); });
}

bool has_valid_extents(const Item& file) {
  if (file.extents.size() % 2 != 0 || file.extents.size() > 2 * max_extents) return false;
  std::uint64_t end = 0;
  for (std::size_t index = 0; index < file.extents.size(); index += 2) {
    const std::uint64_t offset = file.extents[index];
    if (offset < end || offset > file.size || file.extents[index + 1] > file.size - offset) return false;
    end = offset + file.extents[index + 1];
  }
  return true;
}

}  // namespace

std::optional<Item> Checker::next() {
  while (auto item = items_.next()) {
    if (++count_ > max_items)
      throw Error(code::too_large, "a snapshot cannot hold more than 10000000 files and folders");
    if (item->kind != Kind::skipped) {
      check_place(*item);
      check_contents(*item);
      if (item->path.starts_with("workspace/") && item->path != "workspace/out") fills_workspace_ = true;
      return item;
    }
    if (++skipped_.count > max_skipped_names) continue;
    skipped_.first.push_back({.path = item->path.substr(0, 300), .target = item->target.substr(0, 200)});
  }
  if (roots_seen_.empty()) throw Error(code::invalid, "it has neither the folder `workspace` nor `home`");
  return std::nullopt;
}

void Checker::check_place(const Item& item) {
  if (!lies_in_a_root(item.path)) throw refused(item, "is in neither `workspace` nor `home`");
  if (tree::name_of(item.path).size() > NAME_MAX) throw refused(item, "has a name of more than 255 bytes");
  const std::string parent = tree::parent_of(item.path);
  while (!open_folders_.empty() && open_folders_.back() != parent) open_folders_.pop_back();
  if (parent.empty()) {
    if (item.kind != Kind::folder || std::ranges::count(roots_seen_, item.path) > 0) {
      throw refused(item, "must be a folder, and must come once");
    }
    roots_seen_.push_back(item.path);
  } else if (open_folders_.empty()) {
    throw refused(item, "must follow its folder, with nothing from elsewhere between the two");
  }
  if (item.kind == Kind::folder) open_folders_.push_back(item.path);
}

void Checker::check_contents(Item& item) {
  item.mode &= 07777U;
  if (item.nanoseconds > 999'999'999) throw refused(item, "has an impossible time");
  if (item.kind == Kind::hard_link && !lies_in_a_root(item.target)) {
    throw refused(item, "is a hard link to a file outside the snapshot");
  }
  const bool can_be_target =
      !item.target.empty() && item.target.size() < tree::max_path && item.target.find('\0') == std::string::npos;
  if (item.kind == Kind::link && !can_be_target) throw refused(item, "is a link with an impossible target");
  if (item.kind != Kind::file && (item.size != 0 || !item.extents.empty())) throw refused(item, "cannot have contents");
  if (!has_valid_extents(item)) throw refused(item, "has an impossible map of its holes");
  if (item.size > max_apparent_size - apparent_size_ || item.data_size() > max_data_ - data_size_) {
    throw refused(item, "makes the snapshot too large", code::too_large);
  }
  apparent_size_ += item.size;
  data_size_ += item.data_size();
}

}  // namespace sandmoat::snapshot
