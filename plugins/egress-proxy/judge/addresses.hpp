#pragma once

#include <array>
#include <cstdint>

#include <sandmoat/egress.hpp>
#include <sandmoat/rule_helpers.hpp>

/// Which addresses may be dialled, and by which way.
namespace sandmoat::egress {

/// IPv6, or IPv4 mapped into it.
struct Address {
  std::array<std::uint8_t, 16> bytes{};
  bool operator==(const Address&) const = default;

  /// Throws unless `text` is an address, without brackets.
  static Address parse(const std::string& text);
  [[nodiscard]] bool is_v4() const;
  /// As a canonical host.
  [[nodiscard]] std::string host() const;
  /// Whether anyone on the internet could reach it. An IPv6 address that wraps an IPv4 one is judged as that.
  [[nodiscard]] bool is_public() const;
};

struct Destination {
  HostPort to;
  bool tls = false;
  bool raw = false;      ///< It will carry more than plain requests: a tunnel or a WebSocket.
  bool trusted = false;  ///< The operator chose it, so it may have any address.
  bool tcp = false;      ///< It will carry any protocol, so the server may be the first to speak.
};

struct Way {
  const Pin* pin = nullptr;
  bool proxied = false;
  bool by_name = false;  ///< The proxy looks the name up.
  bool relayed = false;  ///< The proxy takes the requests themselves, and no CONNECT.
};

Way way_to(const Matcher& matcher, const Destination& destination, const Network& network);

/// Those of `found` that may be dialled, at most two of each family. Throws `private_address` if there is none.
std::vector<Address> permitted(const std::vector<Address>& found, const Destination& destination, const Pin* pin);

}  // namespace sandmoat::egress
