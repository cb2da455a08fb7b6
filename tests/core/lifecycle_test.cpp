#include "core/lifecycle.hpp"

#include <algorithm>
#include <set>

#include "tests/support/property.hpp"

namespace sandmoat::core {
namespace {

constexpr std::array steps{Step::claim,      Step::reject_claim, Step::attest, Step::start_harness,
                           Step::begin_work, Step::finish_work,  Step::end,    Step::remove};

bool visited(const std::vector<State>& path, State state) { return std::ranges::find(path, state) != path.end(); }

// Tries random steps from a sandbox's first state, and takes those that the table has.
std::vector<State> walk(bool identity) {
  std::vector<State> path{*rc::gen::element(State::pooled, State::on_demand)};
  for (const std::size_t pick :
       *rc::gen::container<std::vector<std::size_t>>(60, rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, 38)))) {
    // Ending is made rare, so that walks get far.
    const Step step = steps.at(pick < 36 ? pick % 6 : pick - 30);
    if (const auto next = next_state(path.back(), step, identity)) path.push_back(*next);
  }
  return path;
}

RC_GTEST_PROP(Lifecycle, EveryWalkKeepsThePromises, (bool identity)) {
  const std::vector<State> path = walk(identity);
  for (std::size_t i = 1; i < path.size(); ++i) {
    const std::vector<State> before(path.begin(), path.begin() + static_cast<std::ptrdiff_t>(i));
    const State state = path[i];
    RC_ASSERT(state != State::pooled);
    RC_ASSERT(before.back() != State::deleted);
    RC_ASSERT(identity || state != State::identity_live);
    if (takes_work(state)) RC_ASSERT(!identity || visited(before, State::identity_live));
    if (state == State::running) RC_ASSERT(visited(before, State::ready));
    if (state == State::bound || state == State::ready) RC_ASSERT(!visited(before, state));
    if (visited(before, State::revoked)) RC_ASSERT(state == State::deleted);
    if (state == State::deleted) RC_ASSERT(before.back() == State::revoked || before == std::vector{State::pooled});
  }
  const State last = path.back();
  if (last != State::pooled && !has_ended(last)) RC_ASSERT(next_state(last, Step::end, identity) == State::revoked);
}

TEST(Lifecycle, EveryStateIsReachedAndNoTwoRowsCompete) {
  for (const bool identity : {false, true}) {
    std::set<State> reached{State::pooled};
    for (std::size_t round = 0; round < state_names.size(); ++round) {
      for (const Transition& row : transitions) {
        if (row.when != When::always && (row.when == When::identity_on) != identity) continue;
        EXPECT_EQ(next_state(row.from, row.step, identity), row.to);
        if (reached.contains(row.from)) reached.insert(row.to);
      }
    }
    EXPECT_EQ(reached.size(), state_names.size() - (identity ? 0 : 1));
  }
}

TEST(Lifecycle, NamesAreThoseOfTheApi) {
  EXPECT_EQ(name_of(State::identity_live), "identity_live");
  EXPECT_EQ(state_named("deleted"), State::deleted);
  EXPECT_EQ(state_named("gone"), std::nullopt);
}

}  // namespace
}  // namespace sandmoat::core
