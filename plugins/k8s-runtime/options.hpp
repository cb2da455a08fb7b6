#pragma once

#include <span>

#include <sandmoat/plugin.hpp>

namespace sandmoat::k8s {

/// `[plugin.k8s-runtime]`. `settings` says what each is.
struct Options {
  std::string kubeconfig;
  std::string context;
  bool upstream = false;  ///< The mode is "agent-sandbox".
  std::int64_t spare = 0;
  std::string address;
  std::uint16_t port = 0;
  std::string host_namespace;
  Labels host_labels;
  std::string namespace_prefix;
  std::string role;
  std::string service_account;
  std::string image;
  std::string guest_image;
  std::string pull_policy;
  std::vector<std::string> pull_secrets;
  std::int64_t cpu_request_percent = 0;
  std::int64_t memory_request_percent = 0;
  std::int64_t max_pods = 0;
  std::int64_t quota_factor = 0;
  Duration schedule_timeout{};

  [[nodiscard]] std::uint16_t broker_port() const { return port + 1; }
  [[nodiscard]] std::uint16_t canary_port() const { return port + 2; }
};

std::span<const Setting> settings();
Options read_options(const Settings& given);

}  // namespace sandmoat::k8s
