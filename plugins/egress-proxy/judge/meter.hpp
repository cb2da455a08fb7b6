#pragma once

#include <nlohmann/json_fwd.hpp>

#include <sandmoat/egress.hpp>

namespace sandmoat::egress {

/// Reads a provider's usage figures from an answer as it passes, whether that is one JSON object or a stream of
/// events, in any of the formats.
class Meter {
 public:
  /// With `hide_usage`, a chunk that has nothing but the usage is kept from the client.
  /// Without `has_output`, the answer is a list of embeddings, which costs nothing itself.
  Meter(std::size_t request_size, bool hide_usage, bool has_output = true)
      : request_size_(request_size), hide_usage_(hide_usage), has_output_(has_output) {}

  /// Returns what the client gets for `piece`.
  std::string feed(std::string_view piece, bool last);
  /// Whether the answer has said that it is over.
  [[nodiscard]] bool finished() const { return finished_; }
  /// Where a figure never came, it counts a token for every four bytes that it saw.
  [[nodiscard]] Spending spending() const;

 private:
  enum class Form : std::uint8_t { unknown, object, events };

  bool read_line(std::string_view line);
  /// Returns whether it held any figure.
  bool read_usage(const nlohmann::json& usage);
  void read_whole();
  void read_gemini_event(const nlohmann::json& event);
  bool read_event(const nlohmann::json& event);

  std::size_t request_size_;
  bool hide_usage_;
  bool has_output_;
  Form form_ = Form::unknown;
  std::string unread_;
  Tokens tokens_;
  Tokens other_steps_;  // What the provider charges for beside the answer itself.
  std::size_t output_size_ = 0;
  bool has_total_ = false;
  bool answer_ended_ = false;
  bool finished_ = false;
};

}  // namespace sandmoat::egress
