#include <filesystem>
#include <set>

#include <sandmoat/auth.hpp>
#include <sandmoat/epochs.hpp>
#include <sandmoat/harness.hpp>
#include <sandmoat/policy.hpp>
#include <sandmoat/secrets.hpp>
#include <sandmoat/sink.hpp>
#include <sandmoat/store.hpp>

#include "tools.hpp"

namespace sandmoat::conformance {
namespace {

// NOLINTNEXTLINE(misc-no-recursion): a descriptor's tables are constants, of a fixed depth.
void require_described(std::span<const Setting> settings) {
  std::set<std::string> names;
  for (const Setting& setting : settings) {
    require(names.insert(setting.name).second, std::string(setting.name) + " is declared twice");
    require(*setting.help != '\0', std::string(setting.name) + " has no help");
    require_described(setting.members);
  }
}

void examine(Examiner& examiner) {
  const Descriptor& about = examiner.descriptor();
  const std::map<std::string, void (*)(Examiner&)> suites{
      {Runtime::kind, examine_runtime},         {Store::kind, examine_store},
      {EpochKeeper::kind, examine_epoch_store}, {Egress::kind, examine_egress},
      {Harness::kind, examine_harness},         {Service::kind, examine_service},
      {Authenticator::kind, examine_auth},      {SecretSource::kind, examine_secrets},
      {PolicyHook::kind, examine_policy},       {EventSink::kind, examine_sink}};
  const bool described = examiner.promise("its descriptor has a known kind, and settings with names and help", [&] {
    require(suites.contains(about.kind), std::string("there is no kind '") + about.kind + "'");
    require_described(about.settings);
  });
  if (!described) return;
  const bool made = examiner.promise("it can be made and destroyed again and again", [&] {
    for (int i = 0; i < 3; ++i) examiner.create();
  });
  if (!made) return;
  if (about.kind != std::string_view(Store::kind) && about.kind != std::string_view(EpochKeeper::kind)) {
    examiner.promise("it writes no file before it is started", [&] {
      for (const auto& entry : std::filesystem::directory_iterator(examiner.host().state_dir())) {
        // The host itself makes a named instance's folder, when the plugin asks where that is.
        const bool from_host = entry.path().filename().string().starts_with("instance-");
        require(from_host && std::filesystem::is_empty(entry), "the state folder is not empty");
      }
    });
  }
  suites.at(about.kind)(examiner);
}

}  // namespace
}  // namespace sandmoat::conformance

extern "C" __attribute__((visibility("default")))
const sandmoat::conformance::Module sandmoat_conformance{SANDMOAT_VERSION, sandmoat::conformance::examine};
