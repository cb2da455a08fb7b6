#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <sandmoat/plugin.hpp>

namespace sandmoat::core {

enum class State : std::uint8_t { pooled, bound, on_demand, identity_live, ready, running, idle, revoked, deleted };

inline constexpr std::array<std::string_view, 9> state_names{"pooled",  "bound", "on_demand", "identity_live", "ready",
                                                             "running", "idle",  "revoked",   "deleted"};

enum class Step : std::uint8_t { claim, reject_claim, attest, start_harness, begin_work, finish_work, end, remove };

/// Whether a row applies depends on `[identity] enabled`.
enum class When : std::uint8_t { always, identity_on, identity_off };

struct Transition {
  State from;
  Step step;
  State to;
  When when = When::always;
};

// clang-format off
inline constexpr std::array transitions{
    Transition{State::pooled,        Step::claim,         State::bound},
    Transition{State::pooled,        Step::remove,        State::deleted},
    Transition{State::bound,         Step::reject_claim,  State::on_demand},
    Transition{State::bound,         Step::attest,        State::identity_live, When::identity_on},
    Transition{State::bound,         Step::start_harness, State::ready,         When::identity_off},
    Transition{State::on_demand,     Step::attest,        State::identity_live, When::identity_on},
    Transition{State::on_demand,     Step::start_harness, State::ready,         When::identity_off},
    Transition{State::identity_live, Step::start_harness, State::ready,         When::identity_on},
    Transition{State::ready,         Step::begin_work,    State::running},
    Transition{State::running,       Step::finish_work,   State::idle},
    Transition{State::idle,          Step::begin_work,    State::running},
    // A run can end from any state, and is always revoked before it is deleted.
    Transition{State::bound,         Step::end,           State::revoked},
    Transition{State::on_demand,     Step::end,           State::revoked},
    Transition{State::identity_live, Step::end,           State::revoked},
    Transition{State::ready,         Step::end,           State::revoked},
    Transition{State::running,       Step::end,           State::revoked},
    Transition{State::idle,          Step::end,           State::revoked},
    Transition{State::revoked,       Step::remove,        State::deleted},
};
// clang-format on

/// Empty if the table has no such row.
constexpr std::optional<State> next_state(State from, Step step, bool identity) {
  for (const Transition& row : transitions) {
    const bool applies = row.when == When::always || (row.when == When::identity_on) == identity;
    if (row.from == from && row.step == step && applies) return row.to;
  }
  return std::nullopt;
}

constexpr std::string_view name_of(State state) { return state_names.at(static_cast<std::size_t>(state)); }

constexpr std::optional<State> state_named(std::string_view name) {
  for (std::size_t i = 0; i < state_names.size(); ++i) {
    if (state_names.at(i) == name) return static_cast<State>(i);
  }
  return std::nullopt;
}

/// The state of one run or pooled sandbox. It reads as a `State`, but cannot be assigned one: it starts in one of the
/// two first states, and then moves only along the rows of the table.
class RunState {
 public:
  /// For a run whose sandbox is made on demand.
  constexpr RunState() = default;
  static constexpr RunState pooled() { return RunState(State::pooled); }
  /// For a state that was read from the store, or has been written to it.
  static constexpr RunState as_stored(State state) { return RunState(state); }

  /// Throws if the table has no such row.
  [[nodiscard]] RunState after(Step step, bool identity) const {
    const auto next = next_state(state_, step, identity);
    if (!next) throw Error(code::internal, "a run cannot leave " + std::string(name_of(state_)) + " that way");
    return RunState(*next);
  }

  constexpr operator State() const { return state_; }

 private:
  constexpr explicit RunState(State state) : state_(state) {}

  State state_ = State::on_demand;
};

constexpr bool takes_work(State state) {
  return state == State::ready || state == State::running || state == State::idle;
}
constexpr bool has_ended(State state) { return state == State::revoked || state == State::deleted; }

}  // namespace sandmoat::core
