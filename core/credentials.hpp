#pragma once

#include "core/run.hpp"

/// The credentials of a run: those of the configuration that it names, and those that its caller brought.
namespace sandmoat::core {

struct CredentialRequest {
  std::vector<std::string> named;  ///< Each is configured, or is one that the run has already and is to keep.
  std::vector<Credential> given;
};

/// Replaces the run's credentials, and seals the values of the given ones. Throws if the project may not have one.
void set_credentials(Run& run, const CredentialRequest& wanted, const Project& project, const Policy& policy);

/// With their values as they are now. One that has left the configuration is left out, and one that cannot be unsealed
/// has lapsed.
std::vector<Credential> credentials_of(const Run& run, const Policy& policy);

/// A server may repeat a value that it was sent earlier, so the one before the present one is still masked.
template <class Keyed>
void keep_masking(Keyed& fresh, const Keyed& before) {
  if (before.value == fresh.value) {
    fresh.secrets = before.secrets;
    return;
  }
  const auto own = std::span(before.secrets).first(std::min(before.secrets.size(), fresh.secrets.size()));
  fresh.secrets.insert(fresh.secrets.end(), own.begin(), own.end());
}

}  // namespace sandmoat::core
