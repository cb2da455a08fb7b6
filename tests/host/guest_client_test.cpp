#include "host/sandbox/guest_client.hpp"

#include <sandmoat/streams.hpp>

#include "tests/support/helpers.hpp"

// The guest here is a script of bytes, as one that the agent's code had taken over could send.
namespace sandmoat::host {
namespace {

using testing::HasSubstr;
using testing::StartsWith;
using wire::frame;

class HostileGuest : public testing::Test {
 protected:
  std::string download(const std::string& frames) {
    script = frame(wire::Entry{{.kind = tree::Kind::folder}}) + frames + frame(wire::Done{});
    return test::failure_of([&] {
      const auto entries = client.get({"out", false, 100}, {});
      while (entries->next()) for_each_piece(*entries, [](std::string_view /*piece*/) {});
    });
  }

  static std::string file(const std::string& path, std::uint64_t size, const std::string& data) {
    return frame(wire::Entry{{.path = path, .size = size}}) + (data.empty() ? "" : frame(wire::Type::data, data));
  }

  std::string script;
  std::vector<Fd> ends;
  GuestClient client{[this] {
                       auto [ours, theirs] = socket_pair(SOCK_STREAM);
                       write_all(theirs.get(), script);
                       ends.push_back(std::move(theirs));
                       return std::move(ours);
                     },
                     Duration(20)};
};

TEST_F(HostileGuest, CannotNameAFileOutsideTheTree) {
  EXPECT_EQ(download(file("a/x", 2, "hi")), "no error");
  for (const std::string& path : {std::string("../x"), {"/etc/x"}, {"a/../../x"}, {"./x"}, {""}, {"x\0y", 3}}) {
    EXPECT_THAT(download(file(path, 2, "hi")), StartsWith("sandbox_failed")) << path;
  }
}

TEST_F(HostileGuest, CannotSendMoreOrLessThanItAnnounced) {
  EXPECT_THAT(download(file("x", 1, "hi")), StartsWith("sandbox_failed"));
  EXPECT_THAT(download(file("x", 3, "hi")), StartsWith("sandbox_failed"));
}

TEST_F(HostileGuest, CannotSendMoreThanItsDiskHolds) {
  const std::string sixty(60, 'x');
  EXPECT_EQ(download(file("a", 60, sixty)), "no error");
  EXPECT_THAT(download(file("a", 60, sixty) + file("b", 60, sixty)), StartsWith("sandbox_failed"));
}

TEST_F(HostileGuest, CannotSpeakForTheHostOrToTheTerminal) {
  script = frame(wire::Failure{code::unauthorized, "\x1b[2J" + std::string(9000, 'x')});
  const std::string failure = test::failure_of([&] { client.inspect(1); });
  EXPECT_THAT(failure, StartsWith("sandbox_failed: \\x1B[2J"));
  EXPECT_LT(failure.size(), 1100);
}

TEST_F(HostileGuest, CannotMakeTheHostAllocateOrWait) {
  script = "\xff\xff\xff\x7f\x02";
  EXPECT_THAT(test::failure_of([&] { client.inspect(1); }), HasSubstr("broke the guest protocol"));
  script = "\x08";
  EXPECT_THAT(test::failure_of([&] { client.inspect(1); }), HasSubstr("did not answer in time"));
  EXPECT_FALSE(client.pulse());
  EXPECT_FALSE(client.pulse());
}

}  // namespace
}  // namespace sandmoat::host
