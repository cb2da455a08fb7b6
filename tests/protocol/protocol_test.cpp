#include "protocol/wire/protocol.hpp"

#include "tests/support/helpers.hpp"
#include "tests/support/property.hpp"

namespace sandmoat::wire {
namespace {

using testing::StartsWith;

template <class M>
Frame framed(const M& message) {
  return {M::type, frame(message).substr(header_size)};
}

RC_GTEST_PROP(Protocol, ACommandSurvivesTheTrip,
              (ProcessId id, const std::vector<std::string>& argv, const Environment& env, std::uint16_t rows)) {
  const auto back = decode<Start>(framed(Start{id, {.argv = argv, .env = env, .merge_stderr = true, .rows = rows}}));
  RC_ASSERT(back.id == id);
  RC_ASSERT(back.command.argv == argv);
  RC_ASSERT(back.command.env == env);
  RC_ASSERT(back.command.rows == rows);
  RC_ASSERT(back.command.merge_stderr);
}

RC_GTEST_PROP(Protocol, ADamagedFrameIsRefusedOrReadAsWhatItNowSays,
              (const std::vector<std::string>& argv, char byte)) {
  Frame damaged = framed(Process{{.id = 7, .argv = argv}});
  damaged.payload.at(*rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, damaged.payload.size()))) = byte;
  std::string again;
  const std::string failure = test::failure_of([&] { again = framed(decode<Process>(damaged)).payload; });
  RC_ASSERT(failure.starts_with("sandbox_failed") || again == damaged.payload);
}

TEST(Protocol, RefusesEveryTruncationAndAnySurplus) {
  const Frame whole = framed(Entry{{.path = "a/b", .target = "c"}});
  for (std::size_t size = 0; size <= whole.payload.size() + 1; ++size) {
    Frame changed = whole;
    changed.payload.resize(size);
    EXPECT_EQ(test::failure_of([&] { decode<Entry>(changed); }) == "no error", size == whole.payload.size());
  }
}

TEST(Protocol, RefusesAnOversizedOrUnknownFrameBeforeReadingIt) {
  EXPECT_EQ(open_frame({0, 0, 1, 0, 2}, max_reply).payload.size(), max_reply);
  EXPECT_THAT(test::failure_of([] { open_frame({1, 0, 1, 0, 2}, max_reply); }), StartsWith("sandbox_failed"));
  EXPECT_THAT(test::failure_of([] { open_frame({0, 0, 0, 0, 99}, max_reply); }), StartsWith("sandbox_failed"));
}

}  // namespace
}  // namespace sandmoat::wire
