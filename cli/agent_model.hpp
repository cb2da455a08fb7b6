#pragma once

#include "cli/client.hpp"
#include "cli/options.hpp"

namespace sandmoat::cli {

/// The flags that say where an agent's model is.
struct ModelOptions {
  std::optional<std::string> url;
  std::optional<std::string> api;

  void declare(Flags& flags);
  void check() const;
  /// Throws if one of them is given, and the client has a server.
  void require_embedded(const Client& client) const;
};

/// For an embedded host: if the run's harness needs a model and the configuration has none for it, makes one from the
/// flags or from a provider's usual variables, and names that in `request`.
void provide_model(const ModelOptions& options, const RunSettings& settings, Json& request, host::Config& config);

}  // namespace sandmoat::cli
