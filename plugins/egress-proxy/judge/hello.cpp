#include "hello.hpp"

#include <sandmoat/error.hpp>
#include <sandmoat/types.hpp>

namespace sandmoat::egress {
namespace {

constexpr std::size_t max_hello = 32 * KiB;
constexpr std::size_t max_records = 128;
constexpr std::size_t record_header = 5;
constexpr std::size_t message_header = 4;

void require(bool holds) {
  if (!holds) throw Error(code::invalid, "the tunnel starts with a TLS hello that is malformed");
}

// The vectors of RFC 8446, section 3.4: bytes behind their length.
struct Cursor {
  std::string_view rest;

  std::string_view take(std::size_t count) {
    require(count <= rest.size());
    const std::string_view taken = rest.substr(0, count);
    rest.remove_prefix(count);
    return taken;
  }
  std::size_t number(std::size_t width) {
    std::size_t value = 0;
    for (const char byte : take(width)) value = value << 8U | static_cast<unsigned char>(byte);
    return value;
  }
  Cursor vector(std::size_t width) { return {take(number(width))}; }
};

std::string server_name_in(const Matcher& matcher, Cursor message) {
  require(message.number(1) == 1);  // client_hello
  Cursor hello = message.vector(3);
  require(message.rest.empty());
  hello.take(2 + 32);  // The version and the random bytes.
  hello.vector(1);     // The session.
  hello.vector(2);     // The cipher suites.
  hello.vector(1);     // The compression methods.
  if (hello.rest.empty()) return "";
  Cursor extensions = hello.vector(2);
  require(hello.rest.empty());
  std::string name;
  while (!extensions.rest.empty()) {
    const bool is_server_name = extensions.number(2) == 0;
    Cursor extension = extensions.vector(2);
    if (!is_server_name) continue;
    Cursor names = extension.vector(2);
    require(name.empty() && extension.rest.empty() && names.number(1) == 0);  // host_name
    name = matcher.canonical_host(names.vector(2).rest).value_or("");
    require(!name.empty() && names.rest.empty());
  }
  return name;
}

}  // namespace

// A hello may be split over any number of records, which is a known way past filters that read only the first.
std::optional<std::string> read_server_name(const Matcher& matcher, std::string_view bytes) {
  std::string message;
  Cursor records{bytes};
  for (std::size_t count = 1; records.rest.size() >= record_header; ++count) {
    require(count <= max_records && records.take(3).front() == tls_handshake);
    const std::size_t size = records.number(2);
    require(size > 0 && message.size() + size <= max_hello);
    if (size > records.rest.size()) break;
    message += records.take(size);
    if (message.size() < message_header) continue;
    if (message.size() >= message_header + Cursor{std::string_view(message).substr(1)}.number(3)) {
      return server_name_in(matcher, {message});
    }
  }
  return std::nullopt;
}

}  // namespace sandmoat::egress
