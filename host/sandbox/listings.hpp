#pragma once

#include <algorithm>
#include <chrono>
#include <list>
#include <memory>
#include <mutex>

#include "protocol/tree/entry.hpp"

namespace sandmoat::host {

/// A folder's listing, stopped between two pages.
struct Listing {
  std::string path;
  std::unique_ptr<tree::Source> entries;
  std::optional<tree::Entry> current;  ///< Empty at the end.
  std::int64_t index = 0;              ///< Of `current`.
};

/// A sandbox's latest unfinished listings. They stay open, so that a page need not read the folder from its start.
class OpenListings {
 public:
  void keep(Listing listing) {
    const std::scoped_lock lock(mutex_);
    kept_.push_front({std::move(listing), std::chrono::steady_clock::now()});
    if (kept_.size() > max_kept) kept_.pop_back();
  }

  /// The listing of `path` that stopped at `index`, unless it is too old to show the folder as it is.
  std::optional<Listing> take(const std::string& path, std::int64_t index) {
    const std::scoped_lock lock(mutex_);
    kept_.remove_if([](const Kept& kept) { return std::chrono::steady_clock::now() - kept.since > max_age; });
    const auto found = std::ranges::find_if(
        kept_, [&](const Kept& kept) { return kept.listing.path == path && kept.listing.index == index; });
    if (found == kept_.end()) return std::nullopt;
    Listing listing = std::move(found->listing);
    kept_.erase(found);
    return listing;
  }

 private:
  static constexpr std::size_t max_kept = 8;
  static constexpr std::chrono::seconds max_age{30};

  struct Kept {
    Listing listing;
    std::chrono::steady_clock::time_point since;
  };
  std::mutex mutex_;
  std::list<Kept> kept_;
};

}  // namespace sandmoat::host
