#include <filesystem>

#include <sandmoat/streams.hpp>

#include "tests/control/fixture.hpp"

namespace sandmoat::host {
namespace {

class KeptTest : public ControlTest {
 protected:
  KeptRecord keep(const std::string& project, const std::string& bytes, KeptRecord item = {}) {
    item.project = project;
    item.kind = "thing";
    const auto draft = kept.begin(std::move(item));
    draft->write(bytes);
    return draft->commit();
  }
  void set_quota(const std::string& project, std::int64_t bytes) {
    projects.update(project, [&](core::Project& changed) { changed.quota.storage = bytes; }, "admin");
  }
  [[nodiscard]] std::ptrdiff_t file_count() const {
    return std::ranges::count_if(std::filesystem::recursive_directory_iterator(host.state_dir() + "/kept"),
                                 [](const auto& entry) { return entry.is_regular_file(); });
  }
  static std::string code_of(const std::function<void()>& step) {
    return core::error_from(step).value_or(Error("none", "")).code();
  }
};

TEST_F(KeptTest, AnItemIsFoundOnlyOnceItIsWholeAndTheLastToFinishIsTheNewest) {
  const auto slow = kept.begin({.project = "red", .kind = "thing", .name = "work"});
  slow->write("0123456789");
  EXPECT_FALSE(kept.find({.name = "work"}));
  keep("red", "quick", {.name = "work"});
  kept.sweep();
  const KeptRecord item = slow->commit();

  EXPECT_EQ(kept.find({.project = "red", .name = "work"}).value_or(KeptRecord()).id, item.id);
  EXPECT_FALSE(kept.find({.id = item.id, .project = "blue"}));
  EXPECT_EQ(read_all(kept.open(item).get(), 1, ""), "0123456789");
  EXPECT_EQ(read_all(kept.open(item, {}, 3, 4).get(), 1, ""), "3456");
}

TEST_F(KeptTest, DraftsThatEachFitTheQuotaCannotPassItTogether) {
  set_quota("red", 10);
  auto first = kept.begin({.project = "red", .kind = "thing"});
  auto second = kept.begin({.project = "red", .kind = "thing"});
  first->write("123456");
  second->write("123456");
  const KeptRecord item = first->commit();
  EXPECT_EQ(code_of([&] { second->commit(); }), code::over_quota);
  second.reset();
  EXPECT_EQ(file_count(), 1);

  EXPECT_EQ(code_of([&] { keep("red", "12345"); }), code::over_quota);
  EXPECT_EQ(code_of([&] { keep("blue", "12345"); }), "none");
  EXPECT_TRUE(kept.remove(item));
  EXPECT_EQ(code_of([&] { keep("red", "1234567890"); }), "none");
}

TEST_F(KeptTest, ASweepRemovesWhatExpiredOrLostItsProjectOrItsHost) {
  const KeptRecord staying = keep("red", "a");
  kept.expire(keep("red", "b"), host.now());
  keep("blue", "c");
  projects.remove("blue", "admin");
  offered_by<KeptStore>(*store)->begin({.id = "half", .project = "red", .kind = "thing", .host = "dead"});
  const auto files = storage::folder_storage(host.state_dir() + "/kept");
  const auto half = files->upload("thing/half", true, {});
  ASSERT_EQ(kept.list({}).size(), 1U);
  ASSERT_EQ(file_count(), 4);

  kept.sweep();
  EXPECT_EQ(file_count(), 1);
  EXPECT_EQ(read_all(kept.open(staying).get(), 1, ""), "a");
  EXPECT_TRUE(offered_by<KeptStore>(*store)->unsettled(host.now()).empty());
}

}  // namespace
}  // namespace sandmoat::host
