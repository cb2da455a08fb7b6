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

// A link to a link is judged only once that one has been made or refused. So no link that leads out exists even for a
// moment.
void InnerLinks::settle(const std::function<bool(const tree::Entry&)>& make,
                        const std::function<void(const tree::Entry&)>& refuse) {
  for (int pass = 0; pass < longest_chain; ++pass) {
    for (auto held = held_.begin(); held != held_.end();) {
      const tree::Entry& link = held->second;
      const Verdict verdict = judge(link);
      if (verdict == Verdict::outside) refuse(link);
      if (verdict == Verdict::inside && make(link)) note(link);
      held = verdict == Verdict::behind_a_held_link ? std::next(held) : held_.erase(held);
    }
  }
  for (const auto& [path, link] : held_) refuse(link);  // These are loops, or chains that are too long.
  held_.clear();
}

// Only real folders may be on the way, because a later download can put a link in the place of anything else. It can do
// so at the last name too, but that link is then judged by these rules, and this one leads to the same place.
InnerLinks::Verdict InnerLinks::judge(const tree::Entry& link) const {
  std::string place = tree::parent_of(link.path);
  if (link.target.empty() || link.target.starts_with('/') || !tree::within(place, top_)) return Verdict::outside;
  bool in_folder = true;
  for (const std::string& name : split(link.target, '/')) {
    if (name.empty() || name == ".") continue;
    if (!in_folder || (name == ".." && place == top_)) return Verdict::outside;
    place = name == ".." ? tree::parent_of(place) : tree::join(place, name);
    const auto written = written_.find(place);
    in_folder = name == ".." || (written != written_.end() && written->second == tree::Kind::folder);
  }
  if (in_folder) return Verdict::inside;
  if (held_.contains(place)) return Verdict::behind_a_held_link;
  return written_.contains(place) || is_absent(place) ? Verdict::inside : Verdict::outside;
}

bool InnerLinks::is_absent(const std::string& path) const {
  struct stat status{};
  return ::fstatat(root_, path.c_str(), &status, AT_SYMLINK_NOFOLLOW) < 0 && errno == ENOENT;
}

}  // namespace sandmoat::cli
