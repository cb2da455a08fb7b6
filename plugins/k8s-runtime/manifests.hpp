#pragma once

#include <sandmoat/runtime.hpp>

#include "api/json.hpp"
#include "options.hpp"

/// The objects that make up a sandbox. Nothing here talks to a cluster.
namespace sandmoat::k8s {

inline constexpr const char* sandbox_label = "sandmoat/sandbox";
inline constexpr const char* store_label = "sandmoat/store";
inline constexpr const char* project_label = "sandmoat/project";
inline constexpr const char* template_label = "sandmoat/template";
inline constexpr const char* sandbox_account = "sandbox";
inline constexpr std::uint16_t guest_port = 7820;
inline constexpr std::uint16_t sidecar_port = 7821;

/// The first 16 hexadecimal digits of a SHA-256.
std::string short_hash(const std::string& text);

std::string namespace_of(const Options& options, const std::string& project);

/// The files that a project's Pods share, and the hosts' CA. Its name follows from its contents.
struct SharedFiles {
  Json config_map;
  Json items;  ///< Where each key goes in a volume.
};
SharedFiles shared_files(const Files& files, const std::string& trust);

/// Each of `labels` is an annotation, and also a label if Kubernetes allows its value.
Json metadata_for(const std::string& name, const Labels& labels);
/// The ConfigMap at the root of a sandbox's owners. It holds the bootstrap value of an on-demand one.
Json owner_for(const SandboxSpec& spec);
/// `ownerReferences` that name `owner`.
Json owned_by(const Json& owner);

/// The `resources` of the agent's container, without its disk.
Json resources_for(const Options& options, const Resources& resources);
/// For a pooled sandbox it is the same whatever its name, so that it can be a template.
Json pod_spec(const Options& options, const SandboxSpec& spec, const SharedFiles& files, const std::string& broker);
std::vector<std::string> pull_secrets_for(const Options& options, const SandboxSpec& spec);
/// A hash of what `pod_spec` made, which a Pod keeps whatever else is added to it.
std::string revision_of(const Json& spec);

Json quota_for(const Options& options, const Allowance& allowance);

}  // namespace sandmoat::k8s
