#include "core/services.hpp"

#include "core/document.hpp"
#include "core/grants.hpp"
#include "tests/core/world.hpp"

namespace sandmoat::core {
namespace {

using ListOfNames = std::vector<std::string>;

class SilentService : public Service {
 public:
  void start(HttpClient& /*client*/) override {}
  HttpResponse serve(const ServiceCall& /*call*/, const HttpRequest& /*request*/) override { return {.status = 204}; }
};

TEST(StoredGrants, ARunOfTheFirstFormatKeepsThemAll) {
  const std::string document =
      R"({"drive":2,"drive_prefix":"a/b","connectors":["x","y:z"],"search":true,"services":["mine"]})";
  const core::Run run = from_record({.state = "running", .document = document});
  const ServiceGrants expected{{"drive", {{"access", "write"}, {"prefix", "a/b"}}},
                               {"search"},
                               {"connectors", {{"servers", ListOfNames{"x", "y:z"}}}},
                               {"services/mine"}};
  EXPECT_EQ(run.services, expected);
  EXPECT_EQ(from_record(to_record(run)).services, expected);

  const std::string none = R"({"drive":0,"drive_prefix":"","connectors":[],"search":false,"services":[]})";
  EXPECT_TRUE(from_record({.state = "running", .document = none}).services.empty());
}

TEST(StoredGrants, AProjectOfTheFirstFormatKeepsItsCeilingAndQuota) {
  const Json stored = Json::parse(
      R"({"quota":{"drive":9},"ceiling":{"connectors":["x"],"drive":"read","search":true,"services":["mine"]}})");
  Project project{.ceiling = Ceiling()};
  document::read_first_format(stored, project);
  const ServiceGrants expected{
      {"drive", {{"access", "read"}}}, {"search"}, {"connectors", {{"servers", ListOfNames{"x"}}}}, {"services/mine"}};
  EXPECT_EQ(project.ceiling.value_or(Ceiling()).services, expected);
  EXPECT_EQ(project.quota.services.at("drive"), 9);
}

TEST(StoredGrants, ARunIsStoredInTheFirstFormatAsFarAsThatCanSayIt) {
  const core::Run run{.services = {{"drive", {{"access", "write"}, {"prefix", "a/b"}}},
                                   {"search"},
                                   {"connectors", {{"servers", ListOfNames{"x"}}}},
                                   {"services/plain"},
                                   {"services/narrow", {{"under", "a"}}}}};
  const Json stored = Json::parse(to_record(run).document);
  const Json expected = Json::parse(R"({"drive":2,"drive_prefix":"a/b","search":true,"connectors":["x"],
      "services":["plain"],"grants":[{"route":"services/narrow","parameters":{"under":"a"}}]})");
  for (const auto& member : expected.items()) EXPECT_EQ(stored.at(member.key()), member.value());
  EXPECT_EQ(from_record(to_record(run)).services, run.services);
}

TEST(StoredGrants, EveryTypeOfValueAndToolActionComesBack) {
  const GrantValues values{{"a", true}, {"b", std::int64_t{-3}}, {"c", "3"}, {"d", ListOfNames()}};
  const core::Run run{.services = {{"services/mine", values}}, .tools = {{"*", ToolAction::ask}}};
  const core::Run back = from_record(to_record(run));
  EXPECT_EQ(back.services, run.services);
  EXPECT_EQ(back.tools, run.tools);
  EXPECT_EQ(from_record({.document = R"({"tools":{"a":"later"}})"}).tools.at("a"), ToolAction::deny);
}

TEST(StoredGrants, OneThatItsServiceNoLongerUnderstandsIsRefused) {
  Services services;
  services["services/mine"] = std::make_unique<SilentService>();
  const ServiceGrant stored{"services/mine", {{"under", "a"}}};
  Policy policy;
  const auto call = [&] { return call_service(services, policy, {}, "run", stored, {}, {}); };

  EXPECT_THAT(test::failure_of(call), testing::HasSubstr("unavailable: it is not among"));
  policy.services["services/mine"] = {};
  EXPECT_THAT(test::failure_of(call), testing::HasSubstr("unavailable: the caller's grant does not fit"));
  policy.services["services/mine"] = {{{.name = "under", .type = GrantParameter::Type::integer}}};
  EXPECT_THAT(test::failure_of(call), testing::HasSubstr("unavailable: the caller's grant does not fit"));
  policy.services["services/mine"] = {{{.name = "under", .type = GrantParameter::Type::folder}}};
  EXPECT_EQ(call().status, 204);
}

TEST(ServiceSecrets, TheGatewayAndTheHarnessLearnOnlyNamesAndOperations) {
  Policy policy;
  policy.services["services/mine"] = {{{.name = "to", .type = GrantParameter::Type::upstreams}}};
  policy.upstreams["services/mine"]["a"] = {"a", {.query = "key=secret"}, "Authorization", "secret", {"secret"}};
  const core::Run run{.services = {{"services/mine", {{"to", ListOfNames{"a:get", "gone"}}}}}};
  const std::vector<Upstream> expected{{.name = "a", .operations = ListOfNames{"get"}}};
  EXPECT_EQ(grants_of(run, policy).services.at(0).upstreams, expected);
}

}  // namespace
}  // namespace sandmoat::core
