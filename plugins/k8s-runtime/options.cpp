#include "options.hpp"

#include <algorithm>
#include <array>

namespace sandmoat::k8s {
namespace {

using Type = SettingType;

constexpr std::array declared{
    Setting{"address", Type::text, "The IPv4 address or name at which Pods reach the hosts, such as a Service's.",
            true},
    Setting{"port", Type::integer,
            "The gateway's port there. The broker and the canary take the next two. Default: 7810."},
    Setting{"image", Type::text, "The image for templates that name none.", true},
    Setting{"guest_image", Type::text, "The host's own image, out of which each Pod copies the guest.", true},
    Setting{"pull_policy", Type::text, "Always, IfNotPresent or Never. Default: Kubernetes' own choice."},
    Setting{"pull_secrets", Type::texts, "Pull secrets for every Pod, beside its template's."},
    Setting{"kubeconfig", Type::path, "Default: the credentials of the Pod that the host runs in."},
    Setting{"context", Type::text, "Of the kubeconfig. Default: its current one."},
    Setting{"mode", Type::text, "pods or agent-sandbox. Default: pods."},
    Setting{"spare", Type::integer,
            "With agent-sandbox, the size of each SandboxWarmPool that refills the warm pool. Default: 1."},
    Setting{"namespace_prefix", Type::text, "It comes before the project in a namespace's name. Default: sandmoat-"},
    Setting{"host_namespace", Type::text,
            "Where the hosts' Pods and the pull secrets are. Default: that of the credentials."},
    Setting{"host_labels", Type::texts,
            "NAME=VALUE for each label that selects the hosts' Pods. Without any, the hosts are at `address`."},
    Setting{"role", Type::text, "A ClusterRole that the host binds to `service_account` in each project's namespace."},
    Setting{"service_account", Type::text, "The host's own, for `role`."},
    Setting{"cpu_request_percent", Type::integer, "How much of a run's `cpu` its Pod requests. Default: 25."},
    Setting{"memory_request_percent", Type::integer, "How much of a run's `memory` its Pod requests. Default: 100."},
    Setting{"max_pods", Type::integer, "The most Pods in one project's ResourceQuota. Default: 1000."},
    Setting{"quota_factor", Type::integer,
            "A ResourceQuota is this many times its project's quota and pool. Keep it above the replicas. Default: 2."},
    Setting{"schedule_timeout", Type::duration,
            "How long a Pod may be unschedulable, as while a node is added. Default: 2s."},
};

[[noreturn]] void fail(const std::string& name, const std::string& problem) {
  throw Error(code::invalid, "`plugin.k8s-runtime." + name + "` " + problem);
}

bool is_name(const std::string& text, std::size_t longest, std::string_view also) {
  const auto fits = [&](char c) {
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || also.find(c) != std::string::npos;
  };
  return text.size() <= longest && std::ranges::all_of(text, fits) && text.find_first_of(also) != 0;
}

}  // namespace

std::span<const Setting> settings() { return declared; }

Options read_options(const Settings& given) {
  const auto text = [&](const char* name, const char* usual = "") {
    const auto value = given.get<std::string>(name);
    if (value && value->empty()) fail(name, "must not be empty");
    return value.value_or(usual);
  };
  const auto object_name = [&](const char* name) {
    if (!is_name(text(name), 253, "-.")) fail(name, "must be a name of lower-case letters, digits, '-' and '.'");
    return text(name);
  };
  const auto choice = [&](const char* name, const std::vector<std::string>& options, const char* listed) {
    if (!text(name).empty() && std::ranges::count(options, text(name)) == 0)
      fail(name, std::string("must be ") + listed);
    return text(name);
  };
  const auto number = [&](const char* name, std::int64_t usual, std::int64_t least, std::int64_t most) {
    const std::int64_t value = given.get<std::int64_t>(name).value_or(usual);
    if (value < least || value > most)
      fail(name, "must be from " + std::to_string(least) + " to " + std::to_string(most));
    return value;
  };
  const auto texts = [&](const char* name) {
    return given.get<std::vector<std::string>>(name).value_or(std::vector<std::string>());
  };

  Options options{
      .kubeconfig = text("kubeconfig"),
      .context = text("context"),
      .upstream = choice("mode", {"pods", "agent-sandbox"}, "pods or agent-sandbox") == "agent-sandbox",
      .spare = number("spare", 1, 0, 10'000),
      .address = object_name("address"),
      .port = static_cast<std::uint16_t>(number("port", 7810, 1, 65533)),
      .host_namespace = object_name("host_namespace"),
      .namespace_prefix = text("namespace_prefix", "sandmoat-"),
      .role = object_name("role"),
      .service_account = object_name("service_account"),
      .image = text("image"),
      .guest_image = text("guest_image"),
      .pull_policy = choice("pull_policy", {"Always", "IfNotPresent", "Never"}, "Always, IfNotPresent or Never"),
      .pull_secrets = texts("pull_secrets"),
      .cpu_request_percent = number("cpu_request_percent", 25, 1, 100),
      .memory_request_percent = number("memory_request_percent", 100, 1, 100),
      .max_pods = number("max_pods", 1000, 1, 1'000'000),
      .quota_factor = number("quota_factor", 2, 1, 1000),
      .schedule_timeout = Duration(given.get<std::int64_t>("schedule_timeout").value_or(2000))};
  if (options.schedule_timeout > std::chrono::minutes(1)) fail("schedule_timeout", "must be at most 1m");
  if (!is_name(options.namespace_prefix, 40, "-"))
    fail("namespace_prefix", "must be up to 40 lower-case letters, digits and '-'");
  if (options.role.empty() != options.service_account.empty()) fail("role", "and `service_account` go together");
  if (!options.context.empty() && options.kubeconfig.empty()) fail("context", "needs `kubeconfig`");
  for (const std::string& secret : options.pull_secrets) {
    if (secret.empty() || !is_name(secret, 253, "-.")) fail("pull_secrets", "must be names of Secrets");
  }
  for (const std::string& label : texts("host_labels")) {
    const std::size_t equals = label.find('=');
    if (equals == 0 || equals == std::string::npos) fail("host_labels", "must each be NAME=VALUE");
    options.host_labels[label.substr(0, equals)] = label.substr(equals + 1);
  }
  return options;
}

}  // namespace sandmoat::k8s
