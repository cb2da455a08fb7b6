#pragma once

#include <functional>

#include "core/credentials.hpp"
#include "host/input/field.hpp"

/// Credentials, as the configuration and the API describe them.
namespace sandmoat::host {

bool fits_a_header(std::string_view text);

/// Throws, blaming `where`, unless a header of that name can be added to a request.
void require_header_name(const std::string& name, const Field& where);

/// Gives the secret that a table's `value` stands for.
using ValueReader = std::function<std::string(const Field& value)>;

/// Reads `header`, `prefix`, `username` and `value`, which make a header of a secret.
Credential read_secret_header(const Field& table, const ValueReader& read_value);
/// Reads those, `hosts` and `plain_http`. The caller checks for other keys.
Credential read_credential(const Field& table, const ValueReader& read_value);

/// A run's `credentials`: names, and objects whose `value` is the secret itself.
core::CredentialRequest read_credential_request(const Field& list);

}  // namespace sandmoat::host
