#include "host/kept/artifacts.hpp"

#include <sandmoat/streams.hpp>

#include "host/archive/tar.hpp"
#include "host/input/text.hpp"
#include "host/install/install.hpp"

namespace sandmoat::host {
namespace {

// A guest that answers slowly on purpose cannot keep a thread and a sandbox for longer than this.
constexpr std::chrono::hours longest_keeping{1};

// A tree of which one entry has been taken already.
class ResumedTree : public tree::Source {
 public:
  ResumedTree(tree::Entry first, std::unique_ptr<tree::Source> rest)
      : first_(std::move(first)), rest_(std::move(rest)) {}

  std::optional<tree::Entry> next() override { return first_ ? std::exchange(first_, std::nullopt) : rest_->next(); }
  std::size_t read(std::span<char> buffer) override { return rest_->read(buffer); }

 private:
  std::optional<tree::Entry> first_;
  std::unique_ptr<tree::Source> rest_;
};

// What a tar file has at one path and beneath it, with paths that start there.
class KeptSubtree : public tree::Source {
 public:
  KeptSubtree(std::unique_ptr<Reader> tar, const std::string& path)
      : tar_(std::move(tar)),
        entries_(load_module<TarModule>().unpack(*tar_, UINT64_MAX)),
        top_(tree::beneath(path, artifacts_folder)) {
    if (top_.empty()) root_ = tree::Entry{.kind = tree::Kind::folder, .mode = 0755};
    while (!root_ || root_->path != top_) {
      root_ = entries_->next();
      if (!root_) throw Error(code::not_found, "the run has ended, and its kept artifacts have no " + quote(path));
    }
  }

  std::optional<tree::Entry> next() override {
    auto entry = root_ ? std::exchange(root_, std::nullopt) : entries_->next();
    if (!entry || !tree::within(entry->path, top_)) return std::nullopt;
    entry->path = tree::beneath(entry->path, top_);
    return entry;
  }

  std::size_t read(std::span<char> buffer) override { return entries_->read(buffer); }

 private:
  std::unique_ptr<Reader> tar_;
  std::unique_ptr<tree::Source> entries_;
  std::string top_;
  std::optional<tree::Entry> root_;
};

}  // namespace

void keep_artifacts_in(Kept& kept, KeptRecord item, std::unique_ptr<tree::Source> folder,
                       const std::function<core::Note(const KeptRecord&)>& announce) {
  const auto root = folder->next();
  auto first = root && root->kind == tree::Kind::folder ? folder->next() : std::nullopt;
  if (!first || kept.find({.kind = artifacts_kind, .run = item.run})) return;

  item.kind = artifacts_kind;
  const auto draft = kept.begin(std::move(item));
  const auto tar =
      load_module<TarModule>().pack_all(std::make_unique<ResumedTree>(std::move(*first), std::move(folder)));
  const Time limit = kept.host().now() + longest_keeping;
  for_each_piece(*tar, [&](std::string_view piece) {
    if (kept.host().now() > limit) throw Error(code::sandbox_failed, "reading them took more than an hour");
    draft->write(piece);
  });
  draft->commit({announce(draft->item())});
}

std::unique_ptr<tree::Source> open_kept_artifacts(Kept& kept, const KeptRecord& item, const std::string& path,
                                                  const std::stop_token& stop) {
  return std::make_unique<KeptSubtree>(kept.open(item, stop), path);
}

}  // namespace sandmoat::host
