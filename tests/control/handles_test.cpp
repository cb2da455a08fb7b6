#include "host/control/keys.hpp"
#include "tests/control/fixture.hpp"

namespace sandmoat::host {
namespace {

using test::failure_of;
using testing::StartsWith;
using Handles = ControlTest;

// A front end cannot make a handle for itself, nor turn the right to read into the right to work.
static_assert(!std::is_constructible_v<RunHandle, ControlParts&, std::string, std::string>);
static_assert(!std::is_constructible_v<ProjectHandle, ControlParts&, Caller, std::string>);
static_assert(!std::is_constructible_v<Administration, ControlParts&, std::string>);
static_assert(!std::is_constructible_v<ReadableSandbox, std::shared_ptr<const Inside>>);
static_assert(!std::is_constructible_v<WorkingSandbox, ReadableSandbox>);

TEST_F(Handles, AnotherProjectsRunLooksLikeOneThatDoesNotExist) {
  const std::string id = started_run(red).id();
  EXPECT_EQ(failure_of([&] { std::ignore = control.run(blue, id); }), "not_found: there is no run '" + id + "'");
  EXPECT_EQ(failure_of([&] { std::ignore = control.run(blue, "run-0"); }), "not_found: there is no run 'run-0'");
  EXPECT_EQ(control.run(red, id).get().project, "red");
  EXPECT_EQ(control.run(admin, id).get().created_by, "key-red");
}

TEST_F(Handles, AKeyIsKeptToItsProject) {
  const std::string id = started_run(red).id();
  EXPECT_THAT(failure_of([&] { std::ignore = control.project(blue, "red"); }), StartsWith("not_found"));
  EXPECT_THAT(failure_of([&] { std::ignore = control.administration(blue); }), StartsWith("forbidden"));
  EXPECT_THAT(failure_of([&] { std::ignore = control.create_run(blue, {.project = "red"}); }), StartsWith("forbidden"));
  EXPECT_THAT(failure_of([&] { std::ignore = control.create_run(blue, {.id = id, .project = "blue"}); }),
              StartsWith("not_found"));
  EXPECT_THAT(failure_of([&] { std::ignore = control.runs(blue, {.project = "red"}); }), StartsWith("forbidden"));
  EXPECT_THAT(failure_of([&] { std::ignore = control.events(blue, {.project = "red"}); }), StartsWith("forbidden"));
  // A query that names no project is about the caller's own.
  for (const char* project : {"blue", ""}) {
    EXPECT_TRUE(control.runs(blue, {.project = project}).items.empty());
    EXPECT_TRUE(block_on(control.events(blue, {.project = project, .run = id}).next_page({})).events.empty());
  }
  EXPECT_FALSE(block_on(control.events(red, {.run = id}).next_page({})).events.empty());
  EXPECT_THAT(control.projects(blue, {}).items, testing::ElementsAre(testing::Field(&core::Project::id, "blue")));
}

TEST_F(Handles, ANewProjectOfAnOldNameSeesNothingOfTheOldOne) {
  const RunHandle old = started_run(red);
  std::ignore = old.end();
  workers.drain();
  control.administration(admin).delete_project("red");
  control.administration(admin).create_project({.id = "red"});
  EXPECT_THAT(failure_of([&] { std::ignore = control.run(red, old.id()); }), StartsWith("not_found"));
  EXPECT_THAT(block_on(control.events(red, {.project = "red"}).next_page({})).events,
              testing::ElementsAre(testing::Field(&Event::type, "project.created")));
}

TEST_F(Handles, ARunThatHasEndedGivesNoSandboxAndSaysWhy) {
  const RunHandle run = started_run(red);
  std::ignore = run.end();
  EXPECT_THAT(failure_of([&] { std::ignore = run.readable(); }), StartsWith("run_ended"));
  EXPECT_THAT(block_on(run.explain({code::sandbox_failed, "it broke"})).what(),
              testing::HasSubstr("a caller ended it"));
  EXPECT_STREQ(block_on(run.explain({code::conflict, "it broke"})).what(), "it broke");
}

TEST_F(Handles, PagesOfRunsHaveEachRunOnce) {
  std::vector<std::string> made;
  std::generate_n(std::back_inserter(made), 5, [&] { return started_run(red).id(); });
  std::vector<std::string> listed;
  for (std::optional<std::int64_t> cursor = 0; cursor;) {
    const Page<core::Run> page = control.runs(red, {.project = "red", .before = *cursor, .limit = 2});
    for (const core::Run& run : page.items) listed.insert(listed.begin(), run.id);
    cursor = page.next;
  }
  EXPECT_EQ(listed, made);
}

TEST_F(Handles, AKeyThatIsInUseIsRefusedOnceItIsRevoked) {
  const SignOn sign_on(host, journal, parts.refusals, {});
  Keys keys(parts, sign_on);
  keys.set_admin_keys({{"the admin's key", "admin"}});
  const auto made = control.administration(admin).create_key("red", "", AccessRole::member, std::nullopt);
  EXPECT_FALSE(keys.last_holder(made.secret));
  const auto of_red = keys.authenticate(made.secret, {});
  const auto of_admin = keys.authenticate("the admin's key", {});
  EXPECT_EQ(of_red->caller().only_project(), "red");
  EXPECT_EQ(keys.authenticate(made.secret, {}), of_red);

  control.administration(admin).revoke_key("red", made.record.id);
  keys.confirm_keys();
  EXPECT_TRUE(of_red->refused().stop_requested());
  EXPECT_FALSE(of_admin->refused().stop_requested());
  keys.set_admin_keys({});
  keys.confirm_keys();
  EXPECT_TRUE(of_admin->refused().stop_requested());
  EXPECT_THAT(failure_of([&] { keys.authenticate(made.secret, {}); }), StartsWith("unauthorized"));
}

}  // namespace
}  // namespace sandmoat::host
