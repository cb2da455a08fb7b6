#pragma once

#include <set>

#include <sandmoat/egress.hpp>
#include <sandmoat/secret_mask.hpp>

#include "message.hpp"

/// Where a request is bound, whether it may go there, and the heads that are sent on. A refusal is an `Error`.
namespace sandmoat::egress {

struct Target {
  enum class Kind : std::uint8_t {
    gateway,  ///< One of the gateway's own routes.
    tunnel,
    outside,
  };
  Kind kind = Kind::gateway;
  HostPort to;
  bool tls = false;
  std::string path;   ///< As it was written.
  std::string query;  ///< With its question mark.
};

/// Fields that take the place of a message's own of the same name. One with no value only removes them.
using Overrides = std::vector<std::pair<std::string, std::string>>;

/// `tunnel` is that of the CONNECT in which the request came, if any.
Target read_target(const Matcher& matcher, const Message& request, const Target* tunnel);

/// Refuses a request whose Host names another host than it is bound for.
void require_same_host(const Matcher& matcher, const Message& request, const Target& target);

bool asks_for_websocket(const Message& request);

/// How closely the gateway must look at a connection to one host and port, from the least to the most.
enum class Scrutiny : std::uint8_t {
  none,           ///< A `tcp://` entry lets any bytes pass.
  server_name,    ///< TLS passes unread, once its hello has named the host.
  every_request,  ///< TLS is intercepted.
};

/// Whether any entry or credential is about this host and port.
bool is_listed(const Matcher& matcher, const Grants& grants, const HostPort& to);
/// The ports on which a name may be reached, or asked about. Refuses a name that has none.
std::set<std::uint16_t> ports_of(const Matcher& matcher, const Grants& grants, const std::string& host);

/// Refuses a host that nothing covers.
Scrutiny judge_tunnel(const Matcher& matcher, const Grants& grants, const HostPort& to);

/// Whether a tunnel's first bytes are those of an HTTP request. Empty while there are too few to tell.
std::optional<bool> starts_like_http(std::string_view bytes);

/// Refuses a request that nothing permits. Otherwise returns the credentials that go on it.
std::vector<Credential> judge_request(const Matcher& matcher, const Grants& grants, const Message& request,
                                      const Target& target);

/// A request's line and Host. With a `relay`, they are as that proxy takes them.
std::string start_request(std::string_view method, const Target& target, const Network* relay);

/// The head that the server gets, with framing of the gateway's own.
std::string outgoing_request(const Message& request, const Target& target, const std::vector<Credential>& credentials,
                             const Network* relay, Overrides overrides = {});

/// The status line and the fields that the sandbox gets, without framing and without any that show a secret.
std::string incoming_response(const Message& response, const Mask& mask, const Overrides& overrides = {});

}  // namespace sandmoat::egress
