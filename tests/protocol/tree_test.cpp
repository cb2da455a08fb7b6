#include <sys/stat.h>

#include "protocol/tree/walker.hpp"
#include "protocol/tree/writer.hpp"
#include "tests/support/helpers.hpp"

namespace sandmoat::tree {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

class Tree : public testing::Test {
 protected:
  void SetUp() override {
    folder.write("outside/secret", "old");
    fs::create_directory(folder / "root");
  }

  [[nodiscard]] std::string write(const std::vector<Entry>& entries) const {
    return test::failure_of([&] {
      Writer writer(folder.open("root"));
      for (const Entry& entry : entries) {
        writer.begin(entry);
        if (entry.kind == Kind::file) writer.write("new");
      }
      writer.finish();
    });
  }

  test::TemporaryFolder folder;
};

TEST_F(Tree, NoEntryWritesOutsideTheRoot) {
  const Entry link{.path = "link", .kind = Kind::link, .target = folder / "outside"};
  EXPECT_THAT(write({{.path = "../outside/secret"}}), HasSubstr("'..'"));
  EXPECT_THAT(write({{.path = "a/../../outside/secret"}}), HasSubstr("'..'"));
  EXPECT_THAT(write({{.path = folder / "outside/secret"}}), HasSubstr("slash"));
  EXPECT_THAT(write({{.path = std::string("a\0b", 3)}}), HasSubstr("NUL"));
  EXPECT_THAT(write({link, {.path = "link/secret"}}), HasSubstr("links are not followed"));
  EXPECT_THAT(write({link, {.path = "link/made", .kind = Kind::folder}}), HasSubstr("links are not followed"));
  EXPECT_THAT(write({link, {.path = "hard", .kind = Kind::hard_link, .target = "link/secret"}}),
              HasSubstr("not followed"));
  EXPECT_EQ(write({{.path = "x", .kind = Kind::link, .target = folder / "outside/secret"}, {.path = "x"}}), "no error");
  EXPECT_EQ(folder.read("root/x"), "new");
  EXPECT_EQ(folder.read("outside/secret"), "old");
  EXPECT_FALSE(fs::exists(folder / "outside/made"));
}

TEST_F(Tree, AFileThatIsCutShortLeavesTheOldOneAndNothingElse) {
  folder.write("root/file", "old");
  {
    Writer writer(folder.open("root"));
    writer.begin({.path = "file"});
    writer.write("half");
  }
  EXPECT_EQ(folder.read("root/file"), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder / "root"), {}), 1);
}

TEST_F(Tree, NoFileBecomesSetuidOrWritableByOthers) {
  ASSERT_EQ(write({{.path = "file", .mode = 06777}}), "no error");
  EXPECT_EQ(fs::status(folder / "root/file").permissions() & fs::perms(07722), fs::perms(0700));
}

TEST_F(Tree, AWalkFollowsNoLinkAndOpensNoPipe) {
  folder.write("root/sub/file", "text");
  fs::create_symlink(folder / "outside", folder / "root/link");
  ::mkfifo((folder / "root/pipe").c_str(), 0600);
  Walker walker(locate(folder.open().get(), "root"), "top");
  std::vector<std::pair<std::string, Kind>> seen;
  while (const auto entry = walker.next()) seen.emplace_back(entry->path, entry->kind);
  EXPECT_THAT(seen, ElementsAre(Pair("top", Kind::folder), Pair("top/link", Kind::link), Pair("top/pipe", Kind::other),
                                Pair("top/sub", Kind::folder), Pair("top/sub/file", Kind::file)));
}

TEST_F(Tree, WhatLiesTooDeepIsReportedByAPathThatIsValid) {
  std::string deep = "root";
  for (int i = 0; i < 200; ++i) deep += "/d";
  folder.write(deep + "/file", "text");
  Walker walker(locate(folder.open().get(), "root"), "");
  Entry last;
  while (const auto entry = walker.next()) last = *entry;
  EXPECT_EQ(last.kind, Kind::other);
  EXPECT_EQ(split(last.path).size(), max_depth);
}

}  // namespace
}  // namespace sandmoat::tree
