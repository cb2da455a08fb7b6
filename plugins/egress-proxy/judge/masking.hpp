#pragma once

#include "compressed.hpp"
#include "range.hpp"
#include "request.hpp"
#include "websocket.hpp"

namespace sandmoat::egress {

/// What a server may have been told, on this request or an earlier one: the secrets of the run's credentials for that
/// host, and with a `relay` the password of that proxy. `secrets` has those of the operator's that are known already.
/// Throws if they would be both a caller's and the operator's, as `Credential::from_caller` explains.
std::vector<std::string> secrets_known_to(const Matcher& matcher, const HostPort& server, const Grants& grants,
                                          const Network* relay, std::vector<std::string> secrets = {});

/// Keeps secrets out of the answer to one request. An answer for which that cannot be done throws `unmaskable`.
class Masking {
 public:
  Masking(std::vector<std::string> secrets, const Message& request);

  /// What must change in the request, so that its answer can be searched.
  [[nodiscard]] const Overrides& request_fields() const { return request_fields_; }

  /// Takes the answer's head, and returns the status line and the fields that the sandbox gets, without framing.
  std::string begin(const Message& response);
  /// The length of the body that the sandbox gets, where that is not the server's.
  [[nodiscard]] std::optional<std::uint64_t> length() const;
  [[nodiscard]] bool is_compressed() const { return compressed_ != nullptr; }
  /// Turns the next piece of the server's body into the next of the sandbox's.
  void pass(std::string& piece, bool last);
  /// For an answer that has opened a WebSocket.
  [[nodiscard]] MaskedFrames frames() const { return MaskedFrames(body_mask_); }

 private:
  void widen_range(const Message& request);
  void read_range(const Message& response);
  void read_coding(const Message& response);

  std::vector<std::string> secrets_;
  Mask head_mask_;
  Mask body_mask_;
  Overrides request_fields_;
  bool asks_for_part_ = false;
  std::optional<WideRange> range_;
  std::optional<WideRange::Part> part_;  // What is still to come of it.
  std::unique_ptr<CompressedBody> compressed_;
};

}  // namespace sandmoat::egress
