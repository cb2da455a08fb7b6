#pragma once

#include <memory>
#include <optional>
#include <string>

#include <sandmoat/http.hpp>

/// The syntax of HTTP/1.1 messages, apart from any connection. Beast does the parsing.
namespace sandmoat::host::http {

/// A message's first line and its headers.
struct Head {
  std::string method;  ///< Of a request.
  std::string target;  ///< Of a request.
  int status = 0;      ///< Of a response.
  bool is_http_1_1 = false;
  bool keep_alive = false;
  bool chunked = false;
  std::optional<std::uint64_t> length;
  Headers headers;
};

/// Parses one message. Its errors have the code `invalid` for a request, and `unavailable` for a response. Once it has
/// thrown it goes on throwing, so a broken message never looks whole.
class Parser {
 public:
  enum class Expect : std::uint8_t { request, response, response_without_body };
  static constexpr std::size_t max_head = 64 * KiB;
  static constexpr int max_headers = 100;

  /// `input` is what has arrived already.
  explicit Parser(Expect expected, std::string input = {});
  ~Parser();
  Parser(Parser&& other) noexcept;
  Parser& operator=(Parser&& other) noexcept;

  /// Adds bytes from the connection. None at all mean that it has ended.
  void feed(std::string bytes);

  /// The head, once all of it has arrived. It is given only once.
  std::optional<Head> take_head();
  /// As much of the body as has arrived since the last call. Call it after the head has been taken.
  std::string take_body();
  /// Whether the whole message has been taken.
  [[nodiscard]] bool finished() const;
  /// What arrived after the message's end.
  std::string take_rest();

  /// Gives the message up, and throws.
  [[noreturn]] void fail(const std::string& cause);

 private:
  class State;
  template <bool IsRequest>
  class BeastParser;

  std::unique_ptr<State> state_;
};

/// Throws if a line break is hidden in any of it.
std::string format_head(const std::string& first_line, const Headers& headers);
/// An empty piece gives the last chunk.
std::string format_chunk(std::string_view piece);

}  // namespace sandmoat::host::http
