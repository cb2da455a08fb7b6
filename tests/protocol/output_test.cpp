#include "guest/output.hpp"

#include "tests/support/helpers.hpp"
#include "tests/support/property.hpp"

namespace sandmoat::guest {
namespace {

using testing::StartsWith;

constexpr Output::Instant start{};

// Writes as a process would: only while there is room.
void fill(Output& output, Output::Instant now) {
  while (output.has_room(now)) output.append(std::string(64 * KiB, 'x'));
}

RC_GTEST_PROP(Output, GivesBackExactlyWhatWasWritten, ()) {
  Output output;
  std::string written;
  for (const auto size : *rc::gen::container<std::vector<std::size_t>>(8, rc::gen::inRange<std::size_t>(0, 150'000))) {
    const std::string piece = std::to_string(written.size()) + std::string(size, static_cast<char>(size));
    output.append(piece);
    written += piece;
  }
  const auto offset = *rc::gen::inRange<std::size_t>(0, written.size() + 1);
  const auto cursor = output.attach(offset, start);
  std::string read;
  for (auto bytes = output.take(cursor, start); !bytes.empty(); bytes = output.take(cursor, start)) read += bytes;
  RC_ASSERT(read == written.substr(offset));
}

TEST(Output, HoldsTheProcessBackUntilSomeoneReads) {
  Output output;
  fill(output, start + std::chrono::hours(1));
  EXPECT_EQ(output.end(), Output::window);
  output.take(output.attach(0, start), start);
  EXPECT_TRUE(output.has_room(start));
}

TEST(Output, WaitsForASlowReaderButNotForAStalledOne) {
  Output output;
  const auto fast = output.attach(0, start);
  const auto stalled = output.attach(0, start);
  const auto pump = [&](Output::Instant now) {
    for (int round = 0; round < 20; ++round) {
      fill(output, now);
      while (!output.take(fast, now).empty()) {
      }
    }
  };
  pump(start);
  EXPECT_EQ(output.end(), Output::window);
  pump(start + Output::reader_timeout);
  EXPECT_GT(output.end(), 10 * Output::window);
  EXPECT_LE(output.held(), Output::kept + 64 * KiB);
  EXPECT_THAT(test::failure_of([&] { output.take(stalled, start); }), StartsWith("output_dropped"));
}

}  // namespace
}  // namespace sandmoat::guest
