// A sandbox can often choose what a server sends, and can see what is held back and how long a search takes. If either
// depended on how much of a guess is right, it could learn a secret byte by byte. So only a secret's first few bytes,
// its lead, are compared one at a time. The rest is judged in blocks that are too long to guess.
#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <cstring>
#include <optional>

#include <sandmoat/secret_mask.hpp>

namespace sandmoat {
namespace {

constexpr std::size_t longest_lead = 4;
constexpr std::size_t block_size = 16;
constexpr std::size_t most_backslashes = 7;  // A quotation mark has these after it was put into JSON three times.
constexpr std::size_t longest_escape = 12;
constexpr std::string_view escape_starts = "%\\&";

/// One character of a text, with its escape undone.
struct Character {
  std::string bytes;
  std::size_t length;  ///< What it takes up in the text.
};

std::string utf8_of(unsigned code) {
  const auto byte = [](unsigned value) { return static_cast<char>(value); };
  if (code < 0x80) return {byte(code)};
  if (code < 0x800) return {byte(0xc0 + code / 64), byte(0x80 + code % 64)};
  return {byte(0xe0 + code / 4096), byte(0x80 + code / 64 % 64), byte(0x80 + code % 64)};
}

/// Reads the first character of a text.
class Unescaper {
 public:
  explicit Unescaper(std::string_view text) : text_(text) {}

  Character read() {
    std::optional<Character> escaped;
    if (text_.front() == '%') escaped = read_percent();
    if (text_.front() == '\\') escaped = read_backslashes();
    if (text_.front() == '&') escaped = read_entity();
    return escaped ? *escaped : Character{{text_.front()}, 1};
  }

  /// Whether more text could have changed what was read.
  [[nodiscard]] bool met_the_end() const { return met_the_end_; }

 private:
  char at(std::size_t index) {
    met_the_end_ = met_the_end_ || index >= text_.size();
    return index < text_.size() ? text_[index] : '\0';
  }

  bool has(std::size_t index, std::string_view word) {
    return std::ranges::all_of(word, [&](char c) { return at(index++) == c; });
  }

  std::optional<unsigned> number(std::size_t index, std::size_t digits, int base) {
    unsigned value = 0;
    for (std::size_t i = index; i < index + digits; ++i) {
      const char c = at(i);
      unsigned digit = 0;
      if (std::from_chars(&c, &c + 1, digit, base).ec != std::errc()) return std::nullopt;
      value = value * static_cast<unsigned>(base) + digit;
    }
    return value;
  }

  // In a URL within a URL, the percent sign is itself escaped: %252F.
  std::optional<Character> read_percent() {
    std::optional<Character> read;
    for (std::size_t index = 1; index <= 5; index += 2) {
      const auto byte = number(index, 2, 16);
      if (byte) read = Character{{static_cast<char>(*byte)}, index + 2};
      if (byte != unsigned{'%'}) break;
    }
    return read;
  }

  // Each time that a text is put into JSON, its backslashes are doubled. So any run of them counts as one.
  Character read_backslashes() {
    std::size_t count = 1;
    while (count < most_backslashes && at(count) == '\\') ++count;
    const char next = at(count);
    if (next == '"' || next == '\'' || next == '/') return {{next}, count + 1};
    const auto code = next == 'u' ? number(count + 1, 4, 16) : std::nullopt;
    return code ? Character{utf8_of(*code), count + 5} : Character{"\\", count};
  }

  std::optional<Character> read_entity() {
    constexpr auto named = std::to_array<std::pair<std::string_view, char>>(
        {{"&amp;", '&'}, {"&apos;", '\''}, {"&gt;", '>'}, {"&lt;", '<'}, {"&quot;", '"'}});
    for (const auto& [name, c] : named) {
      if (has(0, name)) return Character{{c}, name.size()};
    }
    if (at(1) != '#') return std::nullopt;
    const bool hex = at(2) == 'x' || at(2) == 'X';
    const std::size_t start = hex ? 3 : 2;
    for (std::size_t digits = 1; digits <= 4; ++digits) {
      const auto code = number(start, digits, hex ? 16 : 10);
      if (!code) break;
      if (at(start + digits) == ';') return Character{utf8_of(*code), start + digits + 1};
    }
    return std::nullopt;
  }

  std::string_view text_;
  bool met_the_end_ = false;
};

std::string unescaped(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    const Character character = Unescaper(text).read();
    plain += character.bytes;
    text.remove_prefix(character.length);
  }
  return plain;
}

std::size_t lead_of(const Mask::Form& form) { return std::clamp<std::size_t>(form.text.size() / 4, 1, longest_lead); }

// The first place from `from` on that could start the form, judging by the part of its lead that no encoder escapes.
std::size_t next_candidate(std::string_view text, std::size_t from, const Mask::Form& form) {
  const auto is_plain = [](char c) {
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
  };
  const std::string_view lead = std::string_view(form.text).substr(0, lead_of(form));
  const auto size = static_cast<std::size_t>(std::ranges::find_if_not(lead, is_plain) - lead.begin());
  const std::string_view rest = text.substr(from);
  if (size == 0) {
    const auto may_start = [&](char c) { return c == lead.front() || c == '%' || c == '\\' || c == '&'; };
    return from + static_cast<std::size_t>(std::ranges::find_if(rest, may_start) - rest.begin());
  }
  if (const void* found = ::memmem(rest.data(), rest.size(), lead.data(), size)) {
    return static_cast<std::size_t>(static_cast<const char*>(found) - text.data());
  }
  return text.size() - std::min(rest.size(), size - 1);
}

// How many bytes the form takes up at the start of `text`: 0 if it is not there, and empty if more text must decide.
std::optional<std::size_t> match(std::string_view text, const Mask::Form& form, bool last) {
  const std::size_t lead = lead_of(form);
  std::size_t used = 0;
  unsigned difference = 0;
  for (std::size_t compared = 0; compared < form.text.size();) {
    if (used == text.size()) return last ? std::optional<std::size_t>(0) : std::nullopt;
    if (static_cast<unsigned char>(text[used]) < ' ') return 0;
    Unescaper unescaper(text.substr(used));
    const Character character = form.unescape ? unescaper.read() : Character{{text[used]}, 1};
    if (unescaper.met_the_end() && !last) return std::nullopt;
    for (const char c : character.bytes) {
      if (compared == form.text.size()) return 0;
      difference |= static_cast<unsigned char>(c ^ form.text[compared++]);
      if ((compared <= lead || (compared - lead) % block_size == 0) && difference != 0) return 0;
    }
    used += character.length;
  }
  return difference == 0 ? used : 0;
}

}  // namespace

Mask::Mask(const std::vector<std::string>& secrets, std::size_t shortest) {
  const auto add = [&](Form form) {
    if (std::ranges::find(forms_, form) == forms_.end()) forms_.push_back(std::move(form));
  };
  for (const std::string& secret : secrets) {
    if (secret.empty() || secret.size() < shortest) continue;
    add({secret, true});
    std::string in_a_query = secret;
    std::ranges::replace(in_a_query, ' ', '+');
    add({in_a_query, true});
    if (secret.find_first_of(escape_starts) == std::string::npos) continue;
    // Part of the secret may itself look like an escape, whether the server has escaped that part again or not.
    add({secret, false});
    add({unescaped(secret), true});
  }
}

std::size_t Mask::reach() const {
  std::size_t longest = 0;
  for (const Form& form : forms_) longest = std::max(longest, form.text.size());
  return longest * longest_escape;
}

Mask::Findings Mask::search(std::string_view text, bool last) const {
  Findings findings{{}, text.size()};
  for (const Form& form : forms_) {
    for (std::size_t at = 0; at < text.size() && (at = next_candidate(text, at, form)) < findings.undecided; ++at) {
      const auto length = match(text.substr(at), form, last);
      if (!length) {
        findings.undecided = at;
      } else if (*length > 0) {
        findings.spans.push_back({at, at + *length});
      }
    }
  }
  return findings;
}

bool Mask::is_found_in(std::string_view text) const { return !search(text, true).spans.empty(); }

std::string Mask::redacted(std::string_view text) const {
  std::vector<Span> spans = search(text, true).spans;
  std::ranges::sort(spans);
  std::string shown;
  std::size_t done = 0;
  for (const Span& span : spans) {
    if (span.start >= done) shown.append(text.substr(done, span.start - done)).append("***");
    done = std::max(done, span.end);
  }
  return shown.append(text.substr(done));
}

void Mask::overwrite(std::string& piece, bool last) {
  piece.insert(0, held_);
  auto [spans, undecided] = search(piece, last);
  has_overwritten_ = has_overwritten_ || !spans.empty();
  // The held bytes stay as they are, since another secret may start within the one that was found.
  held_ = piece.substr(undecided);
  spans.push_back({0, held_secret_});
  held_secret_ = 0;
  for (const auto& [start, end] : spans) {
    piece.replace(start, end - start, end - start, '*');
    if (start <= undecided && end > undecided) held_secret_ = std::max(held_secret_, end - undecided);
  }
  piece.resize(undecided);
}

}  // namespace sandmoat
