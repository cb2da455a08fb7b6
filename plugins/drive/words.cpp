#include "words.hpp"

#include <sandmoat/error.hpp>
#include <sandmoat/text.hpp>

namespace sandmoat::drive {
namespace {

constexpr char gap = '\2';
constexpr std::size_t max_query = 256;
constexpr std::size_t before_match = 60;
constexpr std::size_t snippet_size = 240;

unsigned byte_at(std::string_view text, std::size_t index) { return static_cast<unsigned char>(text[index]); }

// Thai, Chinese, Japanese and Korean, all of which take three bytes.
bool starts_unspaced(std::string_view text) {
  if (text.size() < 3 || byte_at(text, 0) / 16 != 0xe || byte_at(text, 1) / 64 != 2 || byte_at(text, 2) / 64 != 2)
    return false;
  const unsigned point = (byte_at(text, 0) % 16 * 64 + byte_at(text, 1) % 64) * 64 + byte_at(text, 2) % 64;
  return (point >= 0x0e00 && point < 0x0e80) || (point >= 0x2e80 && point < 0xa000) ||
         (point >= 0xac00 && point < 0xd7b0);
}

std::size_t start_of_character(std::string_view text, std::size_t index) {
  while (index > 0 && index < text.size() && byte_at(text, index) / 64 == 2) --index;
  return index;
}

// A stemmer would find more forms, but no prefix that is longer than the stem.
std::string forms_of(const std::string& term) {
  const std::string quoted = "\"" + term + "\"";
  const std::string word = lower(term);
  if (word.size() < 3 || word.find_first_not_of("abcdefghijklmnopqrstuvwxyz") != std::string::npos) {
    return term.ends_with('*') ? quoted + "*" : quoted;
  }
  return "(" + quoted + " OR \"" +
         (word.size() > 3 && word.ends_with('s') ? word.substr(0, word.size() - 1) : word + "s") + "\")";
}

}  // namespace

std::string searchable(std::string_view bytes) {
  if (bytes.find('\0') != std::string_view::npos) return "";
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    const bool alone = starts_unspaced(bytes);
    if (alone) {
      text.append(text.ends_with(gap) ? 0 : 1, gap).append(bytes.substr(0, 3)).append(1, gap);
    } else {
      text += byte_at(bytes, 0) < ' ' ? ' ' : bytes.front();
    }
    bytes.remove_prefix(alone ? 3 : 1);
  }
  return text;
}

std::string expression_for(std::string_view query) {
  if (query.size() > max_query) throw Error(code::invalid, "a search can have at most 256 bytes");
  std::string expression;
  std::string term;
  bool quoted = false;
  for (const char c : searchable(query) + "\"") {
    if (c != '"' && (c != ' ' || quoted)) {
      term += c;
      continue;
    }
    if (term.find_first_not_of(' ') != std::string::npos)
      expression += (expression.empty() ? "" : " AND ") + forms_of(term);
    term.clear();
    quoted = quoted != (c == '"');
  }
  if (expression.empty()) throw Error(code::invalid, "a search needs at least one word");
  return expression;
}

std::string snippet_of(std::string_view text, std::size_t match) {
  std::size_t first = match < before_match ? 0 : start_of_character(text, match - before_match);
  if (const std::size_t space = text.find(' ', first); first > 0 && space < match) first = space;
  const std::size_t end = start_of_character(text, first + snippet_size);
  std::string line;
  for (const char c : text.substr(first, end - first)) {
    if (c != gap && (c != ' ' || (!line.empty() && line.back() != ' '))) line += c;
  }
  if (line.ends_with(' ')) line.pop_back();
  return (first > 0 ? "..." : "") + line + (end < text.size() ? "..." : "");
}

}  // namespace sandmoat::drive
