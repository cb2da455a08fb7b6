#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <sandmoat/error.hpp>
#include <sandmoat/types.hpp>

namespace sandmoat::egress {

struct Field {
  std::string_view name;
  std::string_view value;
  /// `other` is in lower case. Many servers read `_` as `-`, so this does too.
  [[nodiscard]] bool is(std::string_view other) const;
};

/// One HTTP/1 message, as Beast parses it, with what Beast lets through refused: folded lines, a second length or
/// Host, and any transfer coding but `chunked`. Trailers and chunk extensions are dropped.
/// A fault in a request throws `invalid_request` or `too_large`, and one in a response `bad_gateway`.
class Message : public Interface {
 public:
  enum class Kind : std::uint8_t { request, response, response_without_body };
  enum class Framing : std::uint8_t { none, sized, chunked, until_close };

  explicit Message(Kind kind);
  ~Message() override;

  /// `bytes` is all that has arrived. Returns the length of the head, or 0 while it is not whole.
  std::size_t parse_head(std::string_view bytes, std::size_t limit);
  /// Appends the body's own bytes to `content`, and returns how many of `bytes` it has used.
  std::size_t parse_body(std::string_view bytes, std::string& content);
  /// Counts bytes of a sized body that went past without being parsed.
  void skip(std::uint64_t count) { remaining_ -= count; }
  /// The peer has closed. Throws unless that completes the message.
  void end_of_input();

  [[nodiscard]] bool done() const;
  [[nodiscard]] std::uint64_t remaining() const { return remaining_; }
  /// The first such field's value, or empty.
  [[nodiscard]] std::string_view value(std::string_view name) const;
  [[nodiscard]] std::size_t count(std::string_view name) const;
  /// Whether one of the comma-separated items of the fields `name` is `item`, in any case.
  [[nodiscard]] bool lists(std::string_view name, std::string_view item) const;
  /// Whether a field is about this one connection or its framing, and so is never passed on.
  [[nodiscard]] bool is_local(const Field& field) const;

  // These point into the message.
  std::string_view method;
  std::string_view target;
  std::string_view reason;
  std::vector<Field> fields;

  int status = 0;
  bool http10 = false;
  bool keep_alive = false;
  Framing framing = Framing::none;
  std::uint64_t length = 0;  ///< Of a sized body.

 private:
  class Parser;
  template <bool is_request>
  class BeastParser;

  [[nodiscard]] Error fault(const std::string& problem, const char* code = code::invalid) const;
  std::size_t find_end_of_head(std::string_view bytes, std::size_t limit);
  void settle_framing();

  Kind kind_;
  std::string head_;
  std::size_t scanned_ = 0;
  std::uint64_t remaining_ = 0;
  bool whole_head_ = false;
  bool closed_ = false;
  std::vector<std::string_view> connection_options_;
  std::unique_ptr<Parser> parser_;
};

bool equal_in_any_case(std::string_view one, std::string_view other);

inline void append_field(std::string& head, std::string_view name, std::string_view value) {
  head.append(name).append(": ").append(value).append("\r\n");
}

/// Appends `content`, as a chunk if `chunked`, and with `last` the end of the body.
void append_content(std::string& out, std::string_view content, bool chunked, bool last);

}  // namespace sandmoat::egress
