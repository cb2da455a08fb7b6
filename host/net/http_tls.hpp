#pragma once

#include <Poco/Net/Context.h>

#include "host/net/http.hpp"
#include "host/net/socket.hpp"

namespace sandmoat::host::http {

/// Gives a handshake the server's certificate and key. Returns false if they cannot be used.
using CertificateChooser = std::function<bool(SSL*)>;

/// It parses the credentials only when they have changed. Only one thread may call it.
CertificateChooser certificate_chooser(Credentials credentials);
/// `chooser` must outlive it.
Poco::Net::Context::Ptr server_context(CertificateChooser& chooser);
/// As in `Trust`.
Poco::Net::Context::Ptr client_context(const std::string& authorities, bool and_the_systems);

TlsSession server_session(SSL_CTX* context);
/// Its handshake fails unless the server is `name`.
TlsSession client_session(SSL_CTX* context, const std::string& name);

}  // namespace sandmoat::host::http
