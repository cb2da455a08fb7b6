#include "host/net/http_parser.hpp"

#include <array>
#include <charconv>
#include <utility>

#include <boost/beast/http/basic_parser.hpp>

#include <sandmoat/error.hpp>
#include <sandmoat/text.hpp>

namespace sandmoat::host::http {
namespace {

using boost::beast::error_code;
using boost::beast::string_view;
using ParseError = boost::beast::http::error;

// Beast would buffer a chunk's header, or the trailers, of any size.
constexpr std::size_t max_chunk_header = 8 * KiB;

std::string describe(const error_code& error) {
  if (error == ParseError::bad_content_length || error == ParseError::bad_transfer_encoding) {
    return "a body must have either one Content-Length or `Transfer-Encoding: chunked`";
  }
  if (error == ParseError::header_limit) return "the headers are larger than 64KiB, or more than 100";
  if (error == ParseError::partial_message) return "the body was cut short";
  return "the message is not valid HTTP: " + error.message();
}

}  // namespace

// What does not depend on whether the message is a request or a response.
class Parser::State : public Interface {
 public:
  virtual std::size_t parse(std::string_view bytes, error_code& error) = 0;
  virtual void parse_end(error_code& error) = 0;
  [[nodiscard]] virtual bool has_head() const = 0;
  [[nodiscard]] virtual bool is_complete() const = 0;

  // Parses the input for as long as `wanted` holds, and keeps the rest.
  template <class Condition>
  void parse_while(Condition wanted) {
    if (!failure.empty()) fail(failure);
    std::string_view rest = input;
    for (error_code error; !rest.empty() && wanted() && error != ParseError::need_more;) {
      rest.remove_prefix(parse(rest, error));
      if (error && error != ParseError::need_more) fail(describe(error));
    }
    std::string(rest).swap(input);  // Assigning would keep the old buffer.
  }

  [[noreturn]] void fail(const std::string& cause) {
    if (failure.empty()) failure = cause;
    throw Error(error_kind, failure);
  }

  const char* error_kind = code::invalid;
  std::string failure;
  std::string input;
  bool input_ended = false;
  std::size_t head_size = 0;
  Head head;
  std::string body;
};

template <bool IsRequest>
class Parser::BeastParser : public State, private boost::beast::http::basic_parser<IsRequest> {
 public:
  explicit BeastParser(Expect expected) {
    error_kind = IsRequest ? code::invalid : code::unavailable;
    this->header_limit(max_head);
    this->body_limit(boost::none);
    this->skip(expected == Expect::response_without_body);
  }

  std::size_t parse(std::string_view bytes, error_code& error) override {
    const bool in_head = !has_head();
    const std::size_t used = this->put(boost::asio::const_buffer(bytes.data(), bytes.size()), error);
    // Beast applies its limit to each call, and not to their sum.
    if (in_head) head_size += used;
    if (head_size > max_head) error = ParseError::header_limit;
    return used;
  }
  void parse_end(error_code& error) override { this->put_eof(error); }
  [[nodiscard]] bool has_head() const override { return this->is_header_done(); }
  [[nodiscard]] bool is_complete() const override { return this->is_done(); }

 private:
  void on_request_impl(boost::beast::http::verb /*known*/, string_view method, string_view target, int version,
                       error_code& /*error*/) override {
    head.method = method;
    head.target = target;
    head.is_http_1_1 = version == 11;
  }

  void on_response_impl(int status, string_view /*reason*/, int version, error_code& /*error*/) override {
    head.status = status;
    head.is_http_1_1 = version == 11;
  }

  void on_field_impl(boost::beast::http::field /*known*/, string_view name, string_view value,
                     error_code& error) override {
    if (has_head()) return;  // Trailers are dropped.
    if (++header_count_ > max_headers) error = ParseError::header_limit;
    const auto [entry, added] = head.headers.emplace(lower(name), value);
    if (!added) entry->second.append(", ").append(value);
  }

  void on_header_impl(error_code& error) override {
    head.keep_alive = this->keep_alive();
    head.chunked = this->chunked();
    if (const auto length = this->content_length()) head.length = *length;
    // Beast lets any other encoding pass, and takes such a request for one without a body.
    const auto encoding = head.headers.find("transfer-encoding");
    if (encoding != head.headers.end() && lower(encoding->second) != "chunked") {
      error = ParseError::bad_transfer_encoding;
    }
  }

  std::size_t on_body_impl(string_view bytes, error_code& /*error*/) override {
    body.append(bytes);
    return bytes.size();
  }
  std::size_t on_chunk_body_impl(std::uint64_t /*left*/, string_view bytes, error_code& error) override {
    return on_body_impl(bytes, error);
  }

  void on_body_init_impl(const boost::optional<std::uint64_t>& /*length*/, error_code& /*error*/) override {}
  void on_chunk_header_impl(std::uint64_t /*size*/, string_view /*extensions*/, error_code& /*error*/) override {}
  void on_finish_impl(error_code& /*error*/) override {}

  int header_count_ = 0;
};

Parser::Parser(Expect expected, std::string input) {
  if (expected == Expect::request) {
    state_ = std::make_unique<BeastParser<true>>(expected);
  } else {
    state_ = std::make_unique<BeastParser<false>>(expected);
  }
  state_->input = std::move(input);
}

Parser::~Parser() = default;
Parser::Parser(Parser&& other) noexcept = default;
Parser& Parser::operator=(Parser&& other) noexcept = default;

void Parser::feed(std::string bytes) {
  state_->input_ended = bytes.empty();
  if (state_->input.empty()) {
    state_->input = std::move(bytes);
  } else {
    state_->input += bytes;
  }
}

std::optional<Head> Parser::take_head() {
  // Some clients send a line break after the body of their previous request.
  if (state_->head_size == 0) state_->input.erase(0, state_->input.find_first_not_of("\r\n"));
  state_->parse_while([this] { return !state_->has_head(); });
  if (state_->has_head()) return std::move(state_->head);
  if (state_->input_ended) fail("the connection ended before the headers did");
  return std::nullopt;
}

std::string Parser::take_body() {
  state_->parse_while([this] { return !state_->is_complete(); });
  if (!state_->is_complete() && state_->input.size() > max_chunk_header) {
    fail("the body has a chunk header or trailers larger than 8KiB");
  }
  if (!state_->is_complete() && state_->input_ended) {
    error_code error;
    state_->parse_end(error);
    if (error) fail(describe(error));
  }
  return std::exchange(state_->body, {});
}

bool Parser::finished() const { return state_->failure.empty() && state_->is_complete(); }
std::string Parser::take_rest() { return std::exchange(state_->input, {}); }
void Parser::fail(const std::string& cause) { state_->fail(cause); }

std::string format_head(const std::string& first_line, const Headers& headers) {
  std::string text;
  const auto add_line = [&text](const std::string& line) {
    if (line.find_first_of("\r\n") != std::string::npos) throw Error(code::invalid, "a header holds a line break");
    text.append(line).append("\r\n");
  };
  add_line(first_line);
  for (const auto& [name, value] : headers) add_line(name + ": " + value);
  add_line("");
  return text;
}

std::string format_chunk(std::string_view piece) {
  std::array<char, 16> digits{};
  std::string chunk(digits.data(), std::to_chars(digits.begin(), digits.end(), piece.size(), 16).ptr);
  chunk.reserve(chunk.size() + piece.size() + 4);
  chunk.append("\r\n").append(piece).append("\r\n");
  return chunk;
}

}  // namespace sandmoat::host::http
