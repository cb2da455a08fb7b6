#include "plugins/k8s-runtime/manifests.hpp"
#include "plugins/k8s-runtime/policies.hpp"
#include "plugins/k8s-runtime/status.hpp"
#include "tests/support/helpers.hpp"

namespace sandmoat::k8s {
namespace {

const Options options{
    .port = 7810, .namespace_prefix = "sandmoat-", .cpu_request_percent = 25, .memory_request_percent = 100};

Json ingress(const char* ports) {
  return Json::parse(std::string(R"({"spec": {"policyTypes": ["Ingress"], "ingress": [{"ports": )") + ports + "}]}}");
}

TEST(K8sPolicies, ARuleThatAdmitsTheGatewayMustAdmitTheCanary) {
  for (const char* ports : {R"([{"port": 7810}])", R"([{"port": "gateway"}])", R"([{"port": 7000, "endPort": 7811}])",
                            R"([{"port": 7810}, {"port": 7812, "protocol": "UDP"}])"}) {
    EXPECT_TRUE(hides_canary(ingress(ports), options)) << ports;
  }
  for (const char* ports : {"[]", R"([{"protocol": "TCP"}])", R"([{"port": 443}])",
                            R"([{"port": 7810}, {"port": "canary"}])", R"([{"port": 7810, "endPort": 7812}])"}) {
    EXPECT_FALSE(hides_canary(ingress(ports), options)) << ports;
  }
}

TEST(K8sPolicies, OnlyOurOwnRulesOpenNothingMore) {
  const Json ours = network_policy(options, "10.0.0.1");
  EXPECT_FALSE(opens_more(ours, ours));
  EXPECT_TRUE(opens_more(network_policy(options, "10.0.0.2"), ours));
  EXPECT_TRUE(opens_more(ingress("[]"), ours));
  EXPECT_FALSE(opens_more(Json::parse(R"({"spec": {"policyTypes": ["Ingress"], "egress": [{}]}})"), ours));
}

TEST(K8sManifests, LongProjectsGetNamespacesOfTheirOwn) {
  const std::string start(62, 'p');
  EXPECT_EQ(namespace_of(options, "red"), "sandmoat-red");
  EXPECT_EQ(namespace_of(options, start + "a").size(), 63U);
  EXPECT_NE(namespace_of(options, start + "a"), namespace_of(options, start + "b"));
}

TEST(K8sManifests, APooledSpecDependsOnItsTemplateAndNotOnItsName) {
  const SharedFiles files = shared_files({}, "CA");
  const auto revision = [&](const std::string& name, std::int64_t memory, const SharedFiles& given) {
    return revision_of(pod_spec(options, {.name = name, .resources = {1000, memory, memory}, .sidecar = SidecarSpec()},
                                given, "10.0.0.1:7811"));
  };
  EXPECT_EQ(revision("a", GiB, files), revision("b", GiB, files));
  EXPECT_NE(revision("a", GiB, files), revision("a", 2 * GiB, files));
  EXPECT_NE(revision("a", GiB, files), revision("a", GiB, shared_files({}, "another CA")));
}

TEST(K8sManifests, FilesMustFitInAConfigMap) {
  const test::TemporaryFolder folder;
  folder.write("a", std::string(500 * KiB, 'x'));
  EXPECT_EQ(test::failure_of([&] { shared_files({{"a", folder / "a"}}, ""); }), "no error");
  EXPECT_THAT(test::failure_of([&] { shared_files({{"a", folder / "a"}, {"b", folder / ""}}, ""); }),
              testing::HasSubstr("900KiB"));
}

// These are the states that the test cluster cannot be brought into.
TEST(K8sStatus, SaysWhyAPodStopped) {
  const auto reason = [](const char* status) {
    return trouble_of({{"status", Json::parse(status)}}).value_or(Loss()).reason;
  };
  EXPECT_EQ(reason(R"({"containerStatuses": [{"state": {"terminated": {"reason": "OOMKilled", "exitCode": 137}}}]})"),
            "out_of_memory");
  EXPECT_EQ(
      reason(R"({"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]})"),
      "evicted");
  EXPECT_EQ(reason(R"({"conditions": [{"type": "DisruptionTarget", "status": "False"}]})"), "");
  EXPECT_EQ(reason(R"({"phase": "Failed", "reason": "OutOfcpu"})"), "sandbox_lost");
  EXPECT_EQ(reason(R"({"initContainerStatuses": [{"state": {"terminated": {"exitCode": 0}}}]})"), "");
}

TEST(K8sStatus, ADualStackPodIsKnownByIpv4AndAFinishedOneDoesNotRun) {
  Json pod = Json::parse(R"({"status": {"phase": "Running", "podIPs": [{"ip": "fd00::1"}, {"ip": "10.0.0.7"}]}})");
  EXPECT_EQ(sandbox_of(pod).address, "10.0.0.7");
  EXPECT_TRUE(sandbox_of(pod).running);
  pod["status"]["phase"] = "Succeeded";
  EXPECT_FALSE(sandbox_of(pod).running || sandbox_of(pod).starting);
}

}  // namespace
}  // namespace sandmoat::k8s
