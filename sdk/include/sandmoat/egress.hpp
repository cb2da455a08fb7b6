#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <sandmoat/fd.hpp>
#include <sandmoat/plugin.hpp>
#include <sandmoat/rules.hpp>
#include <sandmoat/service.hpp>

namespace sandmoat {

/// With identity off, the guest's relay starts each connection with this, the run's key and CR LF.
inline constexpr std::string_view key_preamble = "SANDMOAT-KEY ";

/// A secret, and the requests that it goes on.
struct Credential {
  std::string name;
  std::vector<Rule> hosts;
  std::string header;
  std::string value;                 ///< The whole of the header's.
  std::vector<std::string> secrets;  ///< The texts that must not come back to a sandbox.
  bool plain_http = false;           ///< It may be sent without TLS.
  bool has_lapsed = false;           ///< It has no usable value now. A request that it would go on is refused.
  /// A run's caller chose it, so one answer must not be searched for both its secrets and the operator's. What is
  /// masked would show whether a guess at the operator's was right.
  bool from_caller = false;
  bool operator==(const Credential&) const = default;
};

struct Model {
  enum class Api : std::uint8_t { openai, anthropic, gemini };
  std::string name;
  Api api = Api::openai;
  Url url;
  std::string model;            ///< The provider's name for it. Empty to leave the choice to the sandbox.
  std::string key;              ///< Empty for none.
  bool provider_tools = false;  ///< Requests may have the provider search, fetch and run things.
  std::optional<std::int64_t> context_window;  ///< These two are for harnesses, and in tokens.
  std::optional<std::int64_t> max_output_tokens;
  std::string key_header;                 ///< The header that carries `key`. Empty for the one that `api` has.
  Headers headers;                        ///< Added to each call.
  std::vector<std::string> secrets;       ///< Those values of `headers` that must not come back to a sandbox.
  std::vector<std::string> pass_members;  ///< Members of a request that pass although they could choose a server.
  bool stream_options = true;             ///< The provider may be sent that member.
  bool operator==(const Model&) const = default;
};

/// What a run may reach.
struct Grants {
  std::vector<Rule> allow;
  std::vector<Credential> credentials;  ///< Each admits its own hosts too.
  std::vector<Model> models;
  ServiceGrants services;
  /// How long a connection to any other host may wait for a person's answer. The gateway asks by recording a `Decision`
  /// with `asked`. The answer comes as new grants, which have the host in `allow` or in `declined`.
  std::optional<Duration> approval_timeout;
  std::vector<HostPort> declined;
  /// Every request to these hosts goes to `Gatekeeper::inspect` first, so none may pass unread. They grant nothing.
  /// Each host is as in a `Rule`, and port 0 stands for every port. Only a gateway with the capability "inspect" is
  /// given any.
  std::vector<HostPort> inspected;
  std::int64_t max_inspected_body = 0;  ///< A request to such a host is refused if its body is larger.
  bool operator==(const Grants&) const = default;
};

/// Who a sandbox is.
struct Identity {
  std::string run;
  std::string project;
  std::string task;
  std::string agent;
  std::string sandbox;
  std::string address;
  bool attested = false;  ///< By an epoch, and not by a key.
  Time expires_at;        ///< The run's deadline.
  Time valid_until;       ///< Ask again by then, and close what is open if there is no such answer in time.
  Grants grants;
};

/// That a request was let through or refused. It holds no secret and no query.
struct Decision {
  bool allowed = false;
  HostPort to;  ///< Empty where the request named no valid host.
  std::string method;
  std::string path;
  std::string reason;  ///< For a refusal, a stable code.
  std::string detail;  ///< Why it was refused, or why the host could not be reached.
  std::vector<std::string> credentials;
  std::string model;
  std::string service;     ///< Its route, such as "services/greeter".
  std::string action;      ///< As the service gave it to its `Recorder`.
  std::int64_t count = 1;  ///< More in the summary of a flood.
  /// Random, or empty. A decision that has one is stored once, however often a failed `record` is repeated with it.
  std::string id;
  bool asked = false;  ///< It is neither allowed nor refused yet. See `Grants::approval_timeout`.
};

/// One call to a model.
struct Spending {
  std::string model;
  Tokens tokens;
  bool estimated = false;  ///< The provider's own figures never came.
};

/// A request on its way out, as the sandbox wrote it. It has none of the operator's secrets.
struct OutgoingRequest {
  std::string method;
  Url url;                ///< Its path is as it was written, with any trailing slash.
  Headers headers;        ///< Without those that are about the connection alone.
  std::string_view body;  ///< The whole of it.
};

/// The core, as the gateway sees it. Its methods may wait for the store, so they must not be called on an event loop.
class Gatekeeper : public Interface {
 public:
  /// Empty for a caller who is nobody, and whenever it cannot be sure. With identity on, `key` counts for nothing.
  virtual std::optional<Identity> identify(const std::string& address, const std::string& key) = 0;
  /// Stores them as events. If it throws, an allowed request must not go on.
  virtual void record(const Identity& caller, const std::vector<Decision>& decisions) = 0;
  /// Of the tightest of its budgets. Empty if it has none. Throws unless all that was spent has been counted.
  virtual std::optional<std::int64_t> tokens_left(const Identity& caller) = 0;
  /// Sets aside the most that a call can cost. False if the calls under way could use up what is left, so that it must
  /// wait for them. Throws `over_budget` if nothing is left.
  [[nodiscard]] virtual bool reserve(const Identity& caller, std::int64_t tokens) = 0;
  /// Undoes `reserve`, after any `spend`. It does not block.
  virtual void release(const Identity& caller, std::int64_t tokens) = 0;
  /// Never throws. It may follow the run's end.
  virtual void spend(const Identity& caller, const Spending& spending) = 0;
  /// The route of the service that one of the gateway's own paths leads to, or empty. It does not block.
  virtual std::string service_at(const std::string& path) = 0;
  /// Has a service answer a request for one of the gateway's own paths, as `Service::serve` says. It takes as long as
  /// that does. Throws `not_granted` unless the caller may use the service that `service_at` names.
  virtual HttpResponse serve(const Identity& caller, const HttpRequest& request, const Recorder& record) = 0;
  /// Asks the operator's policies about a request to one of `Grants::inspected` that the grants permit. Returns why it
  /// is refused, or nothing if it may go on. It takes as long as the policies do.
  virtual std::optional<std::string> inspect(const Identity& /*caller*/, const OutgoingRequest& /*request*/,
                                             const std::stop_token& /*stop*/) {
    return "the gateway has no way to ask a policy";
  }
};

/// A certificate and its key, as PEM.
struct KeyPair {
  std::string certificate;
  std::string key;
  bool operator==(const KeyPair&) const = default;
};

/// A certificate authority that sandboxes trust.
class Issuer : public Interface {
 public:
  /// For a canonical host. The certificate is good for at least 8 hours.
  virtual KeyPair server(const std::string& host) = 0;
};

/// Where the operator says that a host is.
struct Pin {
  std::string host;     ///< As in a `Rule`.
  std::string address;  ///< Dialled with no lookup. With `bits`, the start of a range.
  /// The name is looked up as usual, and addresses that share this many bits with `address` are permitted too.
  std::optional<unsigned> bits;
  bool operator==(const Pin&) const = default;
};

/// `[egress]`: the way from the gateway to the outside.
struct Network {
  std::string authorities;  ///< Certificates, as PEM, that are trusted beside the system's.
  std::vector<Pin> pins;    ///< The first that matches a host counts.
  HostPort proxy;           ///< Empty for none.
  std::string proxy_authorization;
  bool proxy_resolves = false;        ///< The proxy is given names, and not addresses that the gateway has checked.
  std::vector<std::string> no_proxy;  ///< Hosts as in a `Rule`.
  bool operator==(const Network&) const = default;
};

/// The gateway: a sandbox's one door to the outside. All that arrives is hostile.
/// With the capability "inspect", it honours `Grants::inspected`. Without, no policy may name a host.
class Egress : public Plugin {
 public:
  static constexpr const char* kind = "egress";

  /// Called once, first. Until then the plugin touches nothing, as it may only be there for `config check`.
  /// `gatekeeper` and `issuer` outlive it.
  virtual void start(Gatekeeper& gatekeeper, Issuer& issuer, const Network& network) = 0;
  /// Takes a connection from the sandbox at `address`. The socket's own peer address means nothing. Does not block.
  virtual void accept(Fd connection, const std::string& address) = 0;
  /// Closes the run's connections. Does not block. What other hosts do to a run shows only through `valid_until`.
  virtual void revoked(const std::string& run) = 0;
  /// Identifies the run again before its next request, and closes what it may no longer reach. Does not block.
  virtual void changed(const std::string& run) = 0;
};

}  // namespace sandmoat
