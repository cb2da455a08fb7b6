#pragma once

#include <set>
#include <string>
#include <vector>

#include <sandmoat/fair_share.hpp>

#include "host/async/wait.hpp"

namespace sandmoat::host {

/// Bounds the bytes that calls keep in memory, and gives each project a fair share. A call that finds no room waits.
///
/// Calls that each hold some and want more could wait for each other for ever. So one call of each project at a time
/// may overdraw, which bounds the total at the capacity plus one call's limit for each project.
class MemoryBudget {
 public:
  explicit MemoryBudget(std::int64_t capacity) : bytes_(capacity) {}

  /// One call's part, which it holds until this is destroyed. Several tasks of the call may share it.
  class Claim : public Interface {
   public:
    /// A call can always have this much, so that small ones never wait.
    static constexpr std::int64_t free_bytes = 16 * KiB;

    Claim(MemoryBudget& budget, std::string project) : budget_(budget), project_(std::move(project)) {}
    ~Claim() override;

    /// False if there is no room for that many bytes in all.
    bool try_grow_to(std::size_t bytes);
    /// The same for memory that the call can do without. It never overdraws.
    bool try_grow_within_share(std::size_t bytes);
    /// Throws `unavailable` if `stop` fires first.
    Task<> grow_to(std::size_t bytes, std::stop_token stop);

   private:
    bool take_from_share(std::size_t bytes);  // Needs the mutex held.

    MemoryBudget& budget_;
    std::string project_;
    std::int64_t granted_ = free_bytes;
    std::vector<ScopeGuard> parts_;
    bool overdrawn_ = false;
  };

 private:
  std::mutex mutex_;  // It guards the claims too.
  FairShare bytes_;
  std::set<std::string> overdrawing_;
  Condition freed_;
};

}  // namespace sandmoat::host
