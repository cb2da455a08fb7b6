#pragma once

#include <map>
#include <set>
#include <tuple>

#include <sandmoat/egress.hpp>

namespace sandmoat::egress {

/// Decides which of a run's decisions are events of their own, and counts the rest. In each minute those are the first
/// 100, and the first for each of 100 hosts and reasons, so that a flood cannot hide another host.
class Audit {
 public:
  static constexpr std::size_t most = 100;
  static constexpr std::chrono::seconds summary_interval{10};

  /// False if it has been counted instead.
  bool stands_alone(const Decision& decision, Time now);
  /// Adds it to the next summary, as many times as it says.
  void count(const Decision& decision, Time now);
  [[nodiscard]] bool summary_is_due(Time now) const { return !counted_.empty() && now >= summary_at_; }
  std::vector<Decision> take_summary();

 private:
  using Key =
      std::tuple<bool, std::string, std::uint16_t, std::string, std::vector<std::string>, std::string, std::string>;

  static Key key_of(const Decision& decision);

  Time minute_ends_;
  std::size_t alone_ = 0;
  std::set<Key> seen_;
  std::map<Key, std::int64_t> counted_;
  Time summary_at_;
};

}  // namespace sandmoat::egress
