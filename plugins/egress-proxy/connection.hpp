#pragma once

#include "judge/answers.hpp"
#include "judge/request.hpp"
#include "judge/websocket.hpp"
#include "source.hpp"

namespace sandmoat::egress {

/// One request, and how far it has come.
struct Exchange {
  Message request{Message::Kind::request};
  Target target;
  Decision decision;
  std::unique_ptr<Model> model;
  bool recorded = false;
  bool refusal_recorded = false;  ///< By a service, which may go on to throw the same refusal.
  bool answered = false;          ///< The answer has begun, so a failure can only cut it short.
  bool chunked = false;           ///< The answer is sent in chunks.
  bool keep_alive = false;
};

inline constexpr std::chrono::seconds head_limit{60};  ///< For a later request's head, or a TLS handshake.

/// A connection that is over a limit is only told so, and then closed.
enum class Admission : std::uint8_t { admitted, over_sandbox_limit, over_project_share };

/// One connection from a sandbox, and the one to a server that it is using. The routes that it leads to are below.
class Connection : public Interface {
 public:
  /// `share` is its place in `Resources::connections`, if it needs one.
  Connection(Shared& parts, Source& source, Fd socket, Admission admission, std::optional<ScopeGuard> share);

  Task<> serve();
  [[nodiscard]] bool is_admitted() const { return admission_ == Admission::admitted; }
  /// Whether the run's grants, as they are now, permit what it is doing.
  [[nodiscard]] bool is_permitted() const;
  void sweep(Time now);
  /// Closes both sides, except that a model's answer is still read to its end, so that its tokens are counted.
  void close();
  /// The same, but that answer gets only a few more seconds.
  void stop();

  /// Closes the sandbox's side after `limit`, however busy it is. Without a limit, only idleness does.
  void limit_client(std::optional<Duration> limit);
  /// Limits how long the client may go on sending, now that its last answer is on the way.
  void linger();
  /// Makes `socket` the upstream, which is closed after `limit` unless that is lifted. Throws if the sandbox has gone.
  Channel& attach(Fd socket, std::string peer, Duration limit);
  void limit_upstream(std::optional<Duration> limit);

  /// Stores that the request is allowed. Nothing of it is sent before.
  Task<> record_allowed(Exchange* exchange);
  /// Completes the head of an answer that has no body.
  static void end_head(std::string& head, Exchange& exchange);
  /// Completes an answer's head with its framing. Without a `length`, the body's is not known yet.
  static void finish_head(std::string& head, Exchange& exchange, std::optional<std::uint64_t> length);
  Task<> answer(Exchange* exchange, Answer made);
  /// Asks for a body that the client is holding back.
  Task<> invite_body(const Message* request);
  /// Passes bytes both ways, until both sides have ended. With `frames`, the server's go through that.
  Task<> pipe(MaskedFrames* frames = nullptr);

  Shared& shared;
  Channel client;
  std::unique_ptr<Channel> upstream;
  std::string upstream_key;  ///< Its name among the run's spare connections.
  std::shared_ptr<Tenant> tenant;
  bool metering = false;
  std::stop_source closed;

 private:
  Task<> read_preamble();
  Task<> handle(Exchange* exchange);
  Task<> identify(const Message* request);
  void require_admitted() const;
  Task<> refuse(Exchange* exchange, Error error);
  /// Returns when the host is allowed or declined, or nobody has answered in time. It judges nothing itself.
  Task<> await_approval(HostPort to);
  // These three are in tunnel.cpp.
  Task<> open_tunnel(Exchange* exchange);
  Task<> carry_tcp(Exchange* exchange);
  /// The server name of a TLS hello, or nothing for plain HTTP. Refuses anything else.
  Task<std::optional<std::string>> read_opening(Exchange* exchange);
  Task<> describe_run(Exchange* exchange);
  Task<> describe_ports(Exchange* exchange);

  Source& source_;
  std::string key_;
  Admission admission_;
  std::optional<ScopeGuard> share_;
  const Exchange* judged_ = nullptr;
  std::unique_ptr<Target> tunnel_;
  Scrutiny scrutiny_ = Scrutiny::every_request;  // What the connection gets. The run's grants must not ask for more.
  enum class Wait : std::uint8_t { nothing, approval, opening };
  Wait waits_for_ = Wait::nothing;
  bool server_spoke_first_ = false;
  bool piped_ = false;
  Time client_deadline_ = Time::max();
  Time upstream_deadline_ = Time::max();
  Time last_active_;
  Time next_probe_;
};

/// False if the peer closed before the first byte.
Task<bool> read_head(Channel* channel, Message* message, std::size_t limit);
/// Reads the head of the final answer, which may be a 101.
Task<std::unique_ptr<Message>> read_response(Connection* connection, std::string_view method);
/// The content of `message` that is pending on `channel`, in its first `most` bytes.
std::string take_content(Channel& channel, Message& message, std::size_t most = SIZE_MAX);
/// Adds to what is pending. Throws if the message is cut short.
Task<> await_content(Channel* channel, Message* message);

/// Gives the connection an upstream: a spare one if `may_reuse`, or else a new one. Returns whether it was a spare.
Task<bool> dial(Connection* connection, Destination destination, bool may_reuse);
/// Keeps the upstream for the run's next request, if `response` has left it fit for that.
void release_upstream(Connection& connection, const Message& response);

Task<> forward(Connection* connection, Exchange* exchange);
Task<> call_model(Connection* connection, Exchange* exchange);
Task<> call_service(Connection* connection, Exchange* exchange);

}  // namespace sandmoat::egress
