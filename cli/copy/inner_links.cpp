#include "cli/copy/inner_links.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <sandmoat/text.hpp>

namespace sandmoat::cli {
namespace {

constexpr int longest_chain = 40;  // Linux follows no more.

}  // namespace

void InnerLinks::note(const tree::Entry& entry) { written_[entry.path] = entry.kind; }

void InnerLinks::hold(tree::Entry link) {
  const std::string path = link.path;
  held_[path] = std::move(link);
}

// A link is judged only once every link on its way has been made or refused. So nothing that it was judged by can
// change afterwards, and no link that leads out exists even for a moment.
void InnerLinks::settle(const std::function<bool(const tree::Entry&)>& make,
                        const std::function<void(const tree::Entry&)>& refuse) {
  for (int pass = 0; pass < longest_chain; ++pass) {
    for (auto held = held_.begin(); held != held_.end();) {
      const tree::Entry& link = held->second;
      Trace found = trace(link);
      if (found.verdict == Verdict::outside) refuse(link);
      if (found.verdict == Verdict::inside && make(link)) made_[link.path] = std::move(found.end);
      held = found.verdict == Verdict::behind_a_held_link ? std::next(held) : held_.erase(held);
    }
  }
  for (const auto& [path, link] : held_) refuse(link);  // These are loops, or chains that are too long.
  held_.clear();
}

InnerLinks::Trace InnerLinks::trace(const tree::Entry& link) const {
  std::string place = tree::parent_of(link.path);
  if (link.target.empty() || link.target.starts_with('/') || !tree::within(place, top_)) return {};
  // `..` is safe only after real folders. A later download can put a link in the place of anything else.
  bool only_folders = true;
  for (const std::string& name : split(link.target, '/')) {
    if (name.empty() || name == ".") continue;
    if (name == "..") {
      if (!only_folders || place == top_) return {};
      place = tree::parent_of(place);
      continue;
    }
    place = tree::join(place, name);
    if (held_.contains(place)) return {.verdict = Verdict::behind_a_held_link};
    const auto written = written_.find(place);
    if (const auto made = made_.find(place); made != made_.end()) {
      only_folders = false;
      place = made->second;
    } else if (written != written_.end()) {
      only_folders = only_folders && written->second == tree::Kind::folder;
    } else if (is_absent(place)) {
      only_folders = false;
    } else {
      return {};
    }
  }
  return {.verdict = Verdict::inside, .end = std::move(place)};
}

bool InnerLinks::is_absent(const std::string& path) const {
  struct stat status{};
  return ::fstatat(root_, path.c_str(), &status, AT_SYMLINK_NOFOLLOW) < 0 && (errno == ENOENT || errno == ENOTDIR);
}

}  // namespace sandmoat::cli
