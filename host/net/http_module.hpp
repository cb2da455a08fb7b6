#pragma once

#include "host/net/http.hpp"

/// The members of `HttpModule`.
namespace sandmoat::host::http {

std::unique_ptr<HttpServer> listen(const std::string& host, std::uint16_t port, Duration idle, Credentials credentials);
void check(const KeyPair& pair);
HttpHandler connect(const std::string& url, const std::string& key, const Trust& trust);
Task<Response> pass(std::string address, Trust trust, Request request);
std::unique_ptr<HttpClient> outbound(const Network& network);

}  // namespace sandmoat::host::http
