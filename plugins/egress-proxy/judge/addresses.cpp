#include "addresses.hpp"

#include "reasons.hpp"

namespace sandmoat::egress {
namespace {

constexpr unsigned mapped_bits = 96;

struct Range {
  Range(const std::string& text, unsigned length)
      : start(Address::parse(text)), bits(length + (text.find(':') == std::string::npos ? mapped_bits : 0)) {}

  [[nodiscard]] bool holds(const Address& address) const {
    const unsigned whole = bits / 8;
    return std::equal(start.bytes.begin(), start.bytes.begin() + whole, address.bytes.begin()) &&
           (bits % 8 == 0 || (start.bytes.at(whole) ^ address.bytes.at(whole)) >> (8 - bits % 8) == 0);
  }

  Address start;
  unsigned bits;
};

Address v4_at(const Address& address, std::ptrdiff_t offset) {
  Address inner{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}};
  std::copy_n(address.bytes.begin() + offset, 4, inner.bytes.begin() + 12);
  return inner;
}

}  // namespace

Address Address::parse(const std::string& text) {
  Address address;
  if (::inet_pton(AF_INET, text.c_str(), address.bytes.data()) == 1) return v4_at(address, 0);
  if (::inet_pton(AF_INET6, text.c_str(), address.bytes.data()) == 1) return address;
  throw Error(code::invalid, "'" + text + "' is not an address");
}

bool Address::is_v4() const { return *this == v4_at(*this, 12); }

std::string Address::host() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (is_v4()) return ::inet_ntop(AF_INET, &bytes[12], text.data(), text.size());
  return "[" + std::string(::inet_ntop(AF_INET6, bytes.data(), text.data(), text.size())) + "]";
}

bool Address::is_public() const {
  // The special-purpose ranges, and Azure's platform address, which lies outside them.
  static const std::vector<Range> special{
      {"0.0.0.0", 8},      {"10.0.0.0", 8},    {"100.64.0.0", 10},   {"127.0.0.0", 8},    {"168.63.129.16", 32},
      {"169.254.0.0", 16}, {"172.16.0.0", 12}, {"192.0.0.0", 24},    {"192.0.2.0", 24},   {"192.88.99.0", 24},
      {"192.168.0.0", 16}, {"198.18.0.0", 15}, {"198.51.100.0", 24}, {"203.0.113.0", 24}, {"224.0.0.0", 3},
      {"2001::", 23},      {"2001:db8::", 32}, {"3fff::", 20}};
  static const Range global("2000::", 3);
  static const Range nat64("64:ff9b::", 96);
  static const Range six_to_four("2002::", 16);
  Address judged = *this;
  if (nat64.holds(*this)) judged = v4_at(*this, 12);
  if (six_to_four.holds(*this)) judged = v4_at(*this, 2);
  return (judged.is_v4() || global.holds(judged)) &&
         std::ranges::none_of(special, [&](const Range& range) { return range.holds(judged); });
}

Way way_to(const Matcher& matcher, const Destination& destination, const Network& network) {
  const std::string& host = destination.to.host;
  const auto pin =
      std::ranges::find_if(network.pins, [&](const Pin& one) { return matcher.host_matches(one.host, host); });
  if (pin != network.pins.end()) return {.pin = &*pin};
  if (network.proxy.host.empty() || host == "localhost" || host.ends_with(".localhost") ||
      (is_address(host) && !Address::parse(unbracketed(host)).is_public()) ||
      std::ranges::any_of(network.no_proxy,
                          [&](const std::string& pattern) { return matcher.host_matches(pattern, host); })) {
    return {};
  }
  const bool by_name = destination.trusted || network.proxy_resolves;
  return {.proxied = true, .by_name = by_name, .relayed = by_name && !destination.tls && !destination.raw};
}

std::vector<Address> permitted(const std::vector<Address>& found, const Destination& destination, const Pin* pin) {
  std::vector<Address> kept;
  for (const Address& address : found) {
    const bool named = pin != nullptr && (pin->bits ? Range(pin->address, pin->bits.value_or(0)).holds(address)
                                                    : Address::parse(pin->address) == address);
    const auto of_its_family = std::ranges::count(kept, address.is_v4(), &Address::is_v4);
    if ((destination.trusted || named || address.is_public()) && of_its_family < 2) kept.push_back(address);
  }
  // The address itself is not shown, since it is a fact about the operator's network.
  if (kept.empty()) {
    throw Error(
        reason::private_address,
        destination.to.host + " has a private address, which only `egress.hosts` in the configuration can permit");
  }
  return kept;
}

}  // namespace sandmoat::egress
