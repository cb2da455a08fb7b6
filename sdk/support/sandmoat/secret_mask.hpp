#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace sandmoat {

/// Finds secrets in a text or a stream: as they are, or with their punctuation and non-ASCII characters escaped as in a
/// URL, JSON or HTML. A secret must hold no control character, as is true of all that can go in a header.
class Mask {
 public:
  /// A shorter secret would also be found, by chance, in content that has nothing to do with it.
  static constexpr std::size_t shortest_in_content = 8;

  Mask() = default;
  /// Ignores the secrets that have fewer than `shortest` bytes.
  explicit Mask(const std::vector<std::string>& secrets, std::size_t shortest = 1);

  /// The most bytes that one secret can take up in a text.
  [[nodiscard]] std::size_t reach() const;
  [[nodiscard]] bool is_found_in(std::string_view text) const;
  /// Returns `text` with `***` in place of each secret.
  [[nodiscard]] std::string redacted(std::string_view text) const;

  /// Overwrites each secret in the next piece of a stream with asterisks, so that the stream keeps its length. If the
  /// piece ends in what may be the start of a secret, that is taken off and comes with the next piece. After the `last`
  /// piece, another stream can begin.
  void overwrite(std::string& piece, bool last);
  /// How many bytes are waiting for the next piece.
  [[nodiscard]] std::size_t held() const { return held_.size(); }
  [[nodiscard]] bool has_overwritten() const { return has_overwritten_; }

  /// One spelling of a secret.
  struct Form {
    std::string text;
    bool unescape;  ///< Whether the escapes in a text are read before it is compared with this.
    bool operator==(const Form&) const = default;
  };

 private:
  struct Span {
    std::size_t start;
    std::size_t end;
    auto operator<=>(const Span&) const = default;
  };
  struct Findings {
    std::vector<Span> spans;  // They may overlap.
    std::size_t undecided;    // Where the first possible secret starts that the end of the text cuts short.
  };

  [[nodiscard]] Findings search(std::string_view text, bool last) const;

  std::vector<Form> forms_;
  std::string held_;
  std::size_t held_secret_ = 0;  // So many of the held bytes are the end of a secret that has been found.
  bool has_overwritten_ = false;
};

}  // namespace sandmoat
