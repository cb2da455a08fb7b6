#pragma once

#include <map>
#include <set>
#include <utility>

#include <sandmoat/types.hpp>

namespace sandmoat {

/// Decides which of many like things are worth an event of their own, and counts the rest. In each minute those are
/// the first `most`, and the first with each of `most` keys, so that a flood cannot hide something different.
template <class Key>
class FloodFilter {
 public:
  explicit FloodFilter(std::size_t most) : most_(most) {}

  bool stands_alone(const Key& key, Time now) {
    if (now >= minute_ends_) {
      minute_ends_ = now + std::chrono::minutes(1);
      alone_ = 0;
      seen_.clear();
    }
    const bool first = seen_.size() < most_ && seen_.insert(key).second;
    return alone_++ < most_ || first;
  }

  /// Once `most` keys are being counted, any other is counted under `coarse`, of which there must be few.
  void count(const Key& key, const Key& coarse, std::int64_t times) {
    counted_[counted_.size() >= most_ && !counted_.contains(key) ? coarse : key] += times;
  }

  [[nodiscard]] bool has_counts() const { return !counted_.empty(); }
  std::map<Key, std::int64_t> take_counts() { return std::exchange(counted_, {}); }
  /// Whether a new filter would do the same from now on.
  [[nodiscard]] bool is_idle(Time now) const { return now >= minute_ends_ && counted_.empty(); }

 private:
  std::size_t most_;
  Time minute_ends_;
  std::size_t alone_ = 0;
  std::set<Key> seen_;
  std::map<Key, std::int64_t> counted_;
};

}  // namespace sandmoat
