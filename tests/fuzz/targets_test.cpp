#include "tests/fuzz/targets.hpp"

#include "tests/support/property.hpp"

namespace sandmoat::fuzz {
namespace {

std::size_t below(std::size_t end) { return *rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, end)); }

std::string mutated(const Target& target) {
  const std::vector<std::string> pieces{"",   ".",  "/", "*",  "%",   "\r",   "\n",   " ",   ":",
                                        "\"", "\\", "0", "..", "%2e", "\r\n", "\xff", {'\0'}};
  std::string bytes = *rc::gen::elementOf(target.samples);
  for (std::size_t edits = 1 + below(3); edits > 0; --edits) {
    const std::string& other = target.samples[below(target.samples.size())];
    const std::string piece =
        below(3) == 0 ? other.substr(below(other.size()), below(24)) : *rc::gen::elementOf(pieces);
    bytes.replace(below(bytes.size() + 1), below(2) == 0 ? piece.size() : below(3), piece);
  }
  return bytes;
}

class Fuzzing : public testing::TestWithParam<std::size_t> {};

TEST_P(Fuzzing, MutatedSamplesBreakNoPromise) {
  const Target& target = targets().at(GetParam());
  for (const auto& sample : target.samples) EXPECT_TRUE(target.run(sample)) << sample;
  std::array<int, 2> outcomes{};
  EXPECT_TRUE(rc::check(target.name, [&] {
    for (int round = 0; round < 10; ++round) ++outcomes.at(target.run(mutated(target)) ? 1 : 0);
  }));
  EXPECT_GT(outcomes[0], 30) << "too few were refused to show anything";
  EXPECT_GT(outcomes[1], 30) << "too few were accepted to show anything";
}

INSTANTIATE_TEST_SUITE_P(Targets, Fuzzing, testing::Range(std::size_t{0}, targets().size()));

}  // namespace
}  // namespace sandmoat::fuzz
