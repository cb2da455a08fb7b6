#include "host/net/http_body.hpp"

#include <array>
#include <charconv>
#include <utility>

#include <Poco/String.h>

#include <sandmoat/error.hpp>

namespace sandmoat::host::http {
namespace {

constexpr std::size_t max_line = 4096;
constexpr int max_trailers = 100;

// A session buffers what follows the header, and gives it only to subclasses.
struct SessionAccess : Poco::Net::HTTPSession {
  static int read_from(HTTPSession& session, std::span<char> buffer) {
    return (session.*&SessionAccess::read)(buffer.data(), static_cast<std::streamsize>(buffer.size()));
  }
  static int get_from(HTTPSession& session) { return (session.*&SessionAccess::get)(); }
};

std::optional<std::uint64_t> parse_number(std::string_view text, int base) {
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return value;
}

}  // namespace

BodyReader::BodyReader(Poco::Net::HTTPSession& session, const Poco::Net::HTTPMessage& message, const char* code)
    : session_(session), code_(code) {
  const Headers headers = headers_of(message);
  const auto encoding = headers.find("transfer-encoding");
  const auto length = headers.find("content-length");
  chunked_ = encoding != headers.end();
  if (chunked_ && (Poco::toLower(encoding->second) != "chunked" || length != headers.end())) {
    throw Error(code_, "a body must have either one Content-Length or `Transfer-Encoding: chunked`");
  }
  if (length == headers.end()) return;
  const auto size = parse_number(length->second, 10);
  if (!size) throw Error(code_, "the Content-Length is not one number");
  left_ = *size;
}

void BodyReader::last_until_close(const Poco::Net::HTTPMessage& message) {
  until_close_ = !chunked_ && !message.hasContentLength();
  if (until_close_) left_ = UINT64_MAX;
}

std::size_t BodyReader::read(std::span<char> buffer) {
  try {
    if (left_ == 0 && chunked_) next_chunk();
    if (left_ == 0) return 0;
    const int size = SessionAccess::read_from(session_, buffer.first(std::min<std::uint64_t>(buffer.size(), left_)));
    if (size == 0 && until_close_) return 0;
    if (size <= 0) throw Error(code_, "the body was cut short");
    left_ -= static_cast<std::uint64_t>(size);
    return static_cast<std::size_t>(size);
  } catch (const Poco::TimeoutException&) {
    throw Error(code_, "the body stopped arriving");
  } catch (const Poco::Exception& error) {
    throw Error(code_, "the body was cut short: " + error.displayText());
  }
}

std::string BodyReader::read_line() {
  std::string line;
  while (!line.ends_with("\r\n")) {
    const int byte = SessionAccess::get_from(session_);
    if (byte < 0) throw Error(code_, "the body was cut short");
    if (line.size() == max_line) throw Error(code_, "the body has a chunk header that is too long");
    line += static_cast<char>(byte);
  }
  return line.substr(0, line.size() - 2);
}

void BodyReader::next_chunk() {
  if (std::exchange(in_chunks_, true) && !read_line().empty()) throw Error(code_, "a chunk is longer than it said");
  const std::string line = read_line();
  const auto size = parse_number(line.substr(0, line.find(';')), 16);
  if (!size) throw Error(code_, "the body has a chunk whose size is not a number");
  left_ = *size;
  if (left_ > 0) return;
  for (int trailers = 0; !read_line().empty(); ++trailers) {
    if (trailers == max_trailers) throw Error(code_, "the body has too many trailers");
  }
  chunked_ = false;
}

void send_all(Poco::Net::StreamSocket& socket, std::string_view bytes) {
  while (!bytes.empty()) {
    const int sent = socket.sendBytes(bytes.data(), static_cast<int>(bytes.size()));
    if (sent <= 0) throw Poco::IOException("the connection closed");
    bytes.remove_prefix(static_cast<std::size_t>(sent));
  }
}

bool send_body(Poco::Net::StreamSocket& socket, Reader& body, bool chunked, const std::function<bool()>& proceed) {
  std::string buffer(64 * KiB, '\0');
  std::string chunk;
  while (proceed()) {
    const std::size_t size = body.read(buffer);
    if (chunked) {
      std::array<char, 16> digits{};
      chunk.assign(digits.data(), std::to_chars(digits.begin(), digits.end(), size, 16).ptr);
      send_all(socket, chunk.append("\r\n").append(buffer, 0, size).append("\r\n"));
    } else {
      send_all(socket, {buffer.data(), size});
    }
    if (size == 0) return true;
  }
  return false;
}

Headers headers_of(const Poco::Net::HTTPMessage& message) {
  Headers headers;
  for (const auto& [name, value] : message) {
    const auto [entry, added] = headers.emplace(Poco::toLower(name), value);
    if (!added) entry->second += ", " + value;
  }
  return headers;
}

}  // namespace sandmoat::host::http
