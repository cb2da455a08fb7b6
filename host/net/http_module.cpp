#include "host/net/http_module.hpp"

namespace sandmoat::host {

extern "C" __attribute__((visibility("default")))
const HttpModule sandmoat_http{SANDMOAT_VERSION, http::listen, http::check, http::connect, http::pass, http::outbound};

}  // namespace sandmoat::host
