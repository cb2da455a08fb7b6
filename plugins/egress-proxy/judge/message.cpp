#include "message.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/rfc7230.hpp>

#include "reasons.hpp"

namespace sandmoat::egress {
namespace {

namespace http = boost::beast::http;
using Failure = boost::beast::error_code;
using Text = boost::beast::string_view;

constexpr std::size_t max_fields = 256;
constexpr std::size_t max_options = 16;
constexpr std::size_t max_chunk_line = 16 * KiB;  // A chunk's size and extensions, or the trailers.

constexpr auto local_fields = std::to_array<std::string_view>(
    {"connection", "content-length", "expect", "host", "http2-settings", "keep-alive", "proxy-authenticate",
     "proxy-authorization", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade"});

char folded(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

}  // namespace

class Message::Parser : public Interface {
 public:
  virtual std::size_t feed(std::string_view bytes, std::string* content, Failure& failure) = 0;
  [[nodiscard]] virtual bool finished() const = 0;
};

template <bool is_request>
class Message::BeastParser : public Parser, private http::basic_parser<is_request> {
 public:
  explicit BeastParser(Message& message) : message_(message) {
    this->header_limit(UINT32_MAX);  // The head is bounded before it gets here.
    this->body_limit(UINT64_MAX);
    this->skip(message.kind_ == Kind::response_without_body);
  }

  std::size_t feed(std::string_view bytes, std::string* content, Failure& failure) override {
    content_ = content;
    return this->put(boost::asio::buffer(bytes), failure);
  }
  [[nodiscard]] bool finished() const override { return this->is_done(); }

 private:
  void on_request_impl(http::verb /*verb*/, Text name, Text path, int version, Failure& /*failure*/) override {
    message_.method = name;
    message_.target = path;
    message_.http10 = version == 10;
  }
  void on_response_impl(int code, Text phrase, int version, Failure& /*failure*/) override {
    message_.status = code;
    message_.reason = phrase;
    message_.http10 = version == 10;
  }
  void on_field_impl(http::field /*known*/, Text name, Text text, Failure& /*failure*/) override {
    if (content_ == nullptr) message_.fields.push_back({name, text});
  }
  void on_header_impl(Failure& /*failure*/) override {
    message_.keep_alive = this->keep_alive();
    message_.length = this->content_length().value_or(0);
  }
  std::size_t on_chunk_body_impl(std::uint64_t /*remain*/, Text bytes, Failure& /*failure*/) override {
    content_->append(bytes);
    return bytes.size();
  }
  std::size_t on_body_impl(Text /*bytes*/, Failure& /*failure*/) override { return 0; }
  void on_body_init_impl(const boost::optional<std::uint64_t>& /*length*/, Failure& /*failure*/) override {}
  void on_chunk_header_impl(std::uint64_t /*size*/, Text /*extensions*/, Failure& /*failure*/) override {}
  void on_finish_impl(Failure& /*failure*/) override {}

  Message& message_;
  std::string* content_ = nullptr;
};

bool equal_in_any_case(std::string_view one, std::string_view other) {
  return std::ranges::equal(one, other, {}, folded, folded);
}

bool Field::is(std::string_view other) const {
  const auto dashed = [](char c) { return c == '_' ? '-' : folded(c); };
  return std::ranges::equal(name, other, {}, dashed, dashed);
}

void append_content(std::string& out, std::string_view content, bool chunked, bool last) {
  if (!chunked) {
    out += content;
    return;
  }
  if (!content.empty()) {
    std::array<char, 16> digits{};
    out.append(digits.data(), std::to_chars(digits.begin(), digits.end(), content.size(), 16).ptr);
    out.append("\r\n").append(content).append("\r\n");
  }
  if (last) out += "0\r\n\r\n";
}

Message::Message(Kind kind) : kind_(kind) {}
Message::~Message() = default;

Error Message::fault(const std::string& problem, const char* code) const {
  if (kind_ == Kind::request) return {code, "the request " + problem};
  return {reason::bad_gateway, "the server's answer " + problem};
}

std::size_t Message::find_end_of_head(std::string_view bytes, std::size_t limit) {
  const std::string_view window = bytes.substr(0, limit);
  for (std::size_t end = 0; (end = window.find('\n', scanned_)) != std::string_view::npos; scanned_ = end + 1) {
    if (end == scanned_ || window[end - 1] != '\r') throw fault("has a line that does not end in CR LF");
    if (window[scanned_] == ' ' || window[scanned_] == '\t') throw fault("has a line that starts with white space");
    if (end == scanned_ + 1) return end + 1;
  }
  if (bytes.size() >= limit) throw fault("has over " + std::to_string(limit) + " bytes of headers", code::too_large);
  return 0;
}

std::size_t Message::parse_head(std::string_view bytes, std::size_t limit) {
  const std::size_t size = find_end_of_head(bytes, limit);
  if (size == 0) return 0;
  head_ = bytes.substr(0, size);
  fields.reserve(16);
  if (kind_ == Kind::request) {
    parser_ = std::make_unique<BeastParser<true>>(*this);
  } else {
    parser_ = std::make_unique<BeastParser<false>>(*this);
  }
  Failure failure;
  if (parser_->feed(head_, nullptr, failure) != size || failure) throw fault("is not HTTP/1: " + failure.message());
  if (fields.size() > max_fields) throw fault("has more than 256 headers", code::too_large);
  for (const Field& field : fields) {
    if (!field.is("connection")) continue;
    for (const Text option : http::token_list(field.value)) connection_options_.push_back(option);
    if (connection_options_.size() > max_options) throw fault("has more than 16 connection options", code::too_large);
  }
  settle_framing();
  whole_head_ = true;
  return size;
}

void Message::settle_framing() {
  const std::size_t lengths = count("content-length");
  const std::size_t codings = count("transfer-encoding");
  const auto exact = [&](std::string_view name) {
    return std::ranges::any_of(fields, [&](const Field& field) { return equal_in_any_case(field.name, name); });
  };
  if (lengths + codings > 1) throw fault("gives its length in more than one way");
  if (count("host") > 1) throw fault("has more than one Host");
  if (lengths == 1 &&
      (!exact("content-length") || value("content-length").find_first_not_of("0123456789") != std::string_view::npos)) {
    throw fault("has a Content-Length that is not one number");
  }
  if (codings == 1 &&
      (!exact("transfer-encoding") || http10 || !equal_in_any_case(value("transfer-encoding"), "chunked"))) {
    throw fault("has a Transfer-Encoding other than HTTP/1.1's chunked");
  }
  if (kind_ == Kind::response_without_body ||
      (kind_ == Kind::response && (status < 200 || status == 204 || status == 304))) {
    return;
  }
  if (codings == 1) {
    framing = Framing::chunked;
  } else if (lengths == 1) {
    framing = Framing::sized;
    remaining_ = length;
  } else if (kind_ == Kind::response) {
    framing = Framing::until_close;
    keep_alive = false;
  }
}

std::size_t Message::parse_body(std::string_view bytes, std::string& content) {
  if (framing != Framing::chunked) {
    if (framing != Framing::until_close) bytes = bytes.substr(0, remaining_);
    if (framing == Framing::sized) remaining_ -= bytes.size();
    content += bytes;
    return bytes.size();
  }
  std::size_t used = 0;
  while (used < bytes.size() && !done()) {
    Failure failure;
    const std::string_view window = bytes.substr(used, max_chunk_line);
    const std::size_t taken = parser_->feed(window, &content, failure);
    used += taken;
    if (failure && failure != http::error::need_more) throw fault("has a broken chunk: " + failure.message());
    if (taken == 0 && window.size() == max_chunk_line) throw fault("has over 16KiB of chunk extensions or trailers");
    if (taken == 0) break;
  }
  return used;
}

void Message::end_of_input() {
  closed_ = true;
  if (!done()) throw fault("was cut short", reason::disconnected);
}

bool Message::done() const {
  if (!whole_head_) return false;
  if (framing == Framing::chunked) return parser_->finished();
  return framing == Framing::until_close ? closed_ : remaining_ == 0;
}

std::string_view Message::value(std::string_view name) const {
  const auto found = std::ranges::find_if(fields, [&](const Field& field) { return field.is(name); });
  return found == fields.end() ? std::string_view() : found->value;
}

std::size_t Message::count(std::string_view name) const {
  return static_cast<std::size_t>(std::ranges::count_if(fields, [&](const Field& field) { return field.is(name); }));
}

bool Message::lists(std::string_view name, std::string_view item) const {
  return std::ranges::any_of(
      fields, [&](const Field& field) { return field.is(name) && http::token_list(field.value).exists(item); });
}

bool Message::is_local(const Field& field) const {
  const auto is_it = [&](std::string_view name) { return field.is(name); };
  return std::ranges::any_of(local_fields, is_it) || std::ranges::any_of(connection_options_, is_it);
}

}  // namespace sandmoat::egress
