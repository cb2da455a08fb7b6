#pragma once

#include "storage.hpp"

namespace sandmoat::storage {

/// Adds the headers of AWS Signature Version 4, which covers all that `request` has. Its target must be canonical:
/// encoded as by `percent_encode`, with the parameters in order and an `=` after each name. `body_hash` is SHA-256, in
/// hexadecimal.
void sign(HttpRequest& request, const Bucket& bucket, const std::string& body_hash, Time now);

}  // namespace sandmoat::storage
