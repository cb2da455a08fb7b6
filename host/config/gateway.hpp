#pragma once

#include "host/config/config.hpp"
#include "host/input/field.hpp"

/// The tables that configure the gateway.
namespace sandmoat::host {

Url read_url(const Field& field);

/// The sources of secrets must do without proxy credentials that come from one of them.
Network read_network(const Field& table, bool for_secret_sources = false);

Model read_model(const Field& table, Role role, core::Policy& policy);

/// Reads `[credentials]`, `[models]`, `[connectors]` and `[upstreams]`.
void read_grantable(const Field& root, Role role, core::Policy& policy);

}  // namespace sandmoat::host
