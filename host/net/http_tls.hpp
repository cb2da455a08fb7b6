#pragma once

#include <Poco/Net/Context.h>

#include "host/net/http.hpp"

namespace sandmoat::host::http {

/// `credentials` must outlive it.
Poco::Net::Context::Ptr server_context(Credentials& credentials);
/// As in `Trust`.
Poco::Net::Context::Ptr client_context(const std::string& authorities, bool and_the_systems);

}  // namespace sandmoat::host::http
