#pragma once

#include <tuple>

#include <sandmoat/egress.hpp>
#include <sandmoat/flood_filter.hpp>

namespace sandmoat::egress {

/// Decides which of a run's decisions are events of their own, and counts the rest by their hosts and reasons.
class Audit {
 public:
  static constexpr std::size_t most = 100;
  static constexpr std::size_t most_unconfirmed = 1000;
  static constexpr std::chrono::seconds summary_interval{10};

  /// False if it has been counted instead.
  bool stands_alone(const Decision& decision, Time now);
  /// Adds it to the next summary, as many times as it says.
  void count(const Decision& decision, Time now);
  /// For one that the store may or may not have taken. It goes with the next summary unchanged, so that its id keeps it
  /// from being stored twice. Beyond `most_unconfirmed` it is counted instead.
  void retry_later(Decision decision, Time now);
  [[nodiscard]] bool summary_is_due(Time now) const { return !is_empty() && now >= summary_at_; }
  std::vector<Decision> take_summary();

 private:
  using Key =
      std::tuple<bool, std::string, std::uint16_t, std::string, std::vector<std::string>, std::string, std::string>;

  static Key key_of(const Decision& decision);
  [[nodiscard]] bool is_empty() const { return !filter_.has_counts() && unconfirmed_.empty(); }

  FloodFilter<Key> filter_{most};
  std::vector<Decision> unconfirmed_;
  Time summary_at_;
};

}  // namespace sandmoat::egress
