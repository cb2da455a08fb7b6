#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace sandmoat::egress {

/// One range of bytes that a client asks for. Were it passed on as it is, a sandbox could fetch a secret in pieces that
/// are each too short to be recognised. So the server is asked for a margin on both sides, which is searched with the
/// rest and then cut off.
class WideRange {
 public:
  /// What the client gets of the server's answer.
  struct Part {
    std::uint64_t skip = 0;
    std::uint64_t length = 0;  ///< 0 if the client's range starts beyond the end.
    std::string content_range;
    bool is_from_whole = false;  ///< The server's answer is the whole resource.
  };

  /// Empty unless `header` asks for a single range of bytes.
  static std::optional<WideRange> parse(std::string_view header, std::uint64_t margin);

  /// The header that the server gets.
  [[nodiscard]] std::string header() const;
  /// Empty if the server's Content-Range is not valid, or leaves out a margin.
  [[nodiscard]] std::optional<Part> part_of(std::string_view content_range) const;

 private:
  std::uint64_t margin_ = 0;
  std::optional<std::uint64_t> first_;
  std::optional<std::uint64_t> last_;  // Without `first_`, the number of bytes at the end.
};

/// Whether a Range or Content-Range header is about bytes, and not about an API's own unit.
bool counts_bytes(std::string_view header);

}  // namespace sandmoat::egress
