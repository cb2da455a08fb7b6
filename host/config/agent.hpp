#pragma once

#include "host/config/config.hpp"

namespace sandmoat::host {

/// Whether `--model` is the name of a model in the configuration, and not a provider's name for one.
bool is_configured(const AgentFlags& flags, const core::Policy& policy);

/// Whether the flags or a provider's usual variables say anything about a model.
bool has_a_source(const AgentFlags& flags);

/// Makes `[models.default]` from the flags or from a provider's usual variables, where the configuration has no model
/// for the agent. Throws, saying what to set, if there is none.
void choose_model(const AgentFlags& flags, core::Policy& policy);

}  // namespace sandmoat::host
