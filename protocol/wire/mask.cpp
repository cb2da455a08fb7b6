#include "protocol/wire/mask.hpp"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <optional>

namespace sandmoat::wire {
namespace {

using Names = std::initializer_list<std::string_view>;

constexpr std::string_view stars = "***";
constexpr std::string_view ends_a_value = " \t\r\n\"'`\\;&|<>()";
// After `Bearer ` or `NAME: `, a value is within quotes or prose. So a shell's operators are part of it, as in `12|X`.
constexpr std::string_view ends_a_word = " \t\r\n\"'`\\";
constexpr std::string_view ends_a_header = "\r\n\"'`\\";
constexpr std::size_t longest_login = 512;
constexpr std::size_t nowhere = std::string_view::npos;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_capital(char c) { return c >= 'A' && c <= 'Z'; }
bool is_small(char c) { return c >= 'a' && c <= 'z'; }
bool is_name_character(char c) { return is_digit(c) || is_capital(c) || is_small(c) || c == '_' || c == '-'; }

// The end of a name, in lower case and without its dashes and underscores.
std::string folded_end(std::string_view name) {
  constexpr std::size_t enough = 24;
  std::string folded;
  for (const char c : name.substr(name.size() - std::min(name.size(), enough))) {
    if (c != '-' && c != '_') folded += is_capital(c) ? static_cast<char>(c - 'A' + 'a') : c;
  }
  return folded;
}

bool ends_with_any(std::string_view text, Names endings) {
  return std::ranges::any_of(endings, [&](std::string_view ending) { return text.ends_with(ending); });
}

bool is_one_of(std::string_view text, Names names) { return std::ranges::find(names, text) != names.end(); }

// These headers' values can have several words.
bool is_secret_header(std::string_view name) { return ends_with_any(folded_end(name), {"authorization", "cookie"}); }

bool is_secret_name(std::string_view name) {
  return is_secret_header(name) || ends_with_any(name, {"_KEY", "_PASS", "_PWD"}) ||
         ends_with_any(folded_end(name), {"password", "passwd", "passphrase", "secret", "token", "apikey", "accesskey",
                                          "secretkey", "privatekey"});
}

bool is_secret_parameter(std::string_view name) {
  return is_one_of(name, {"key", "sig"}) || folded_end(name).ends_with("signature");
}

bool is_secret_flag(std::string_view word) {
  return word.starts_with('-') && !word.starts_with("--no-") && std::ranges::all_of(word, is_name_character) &&
         (is_secret_name(word) || word == "--oauth2-bearer");
}

// A flag that takes USER:PASSWORD. The short one may follow others, as in `curl -su`.
bool is_user_flag(std::string_view word) {
  const bool bundled = word.size() <= 7 && word.starts_with('-') && !word.starts_with("--") && word.ends_with('u');
  return bundled || is_one_of(word, {"-U", "--user", "--proxy-user", "--auth"});
}

bool is_known_token(std::string_view word) {
  constexpr std::array prefixes{"sk-", "ghp_", "gho_", "ghs_", "github_pat_", "glpat-", "xoxb-", "xoxp-"};
  return word.size() >= 24 && std::ranges::any_of(prefixes, [&](const char* one) { return word.starts_with(one); });
}

struct Span {
  std::size_t begin = 0;
  std::size_t end = 0;
  [[nodiscard]] bool empty() const { return begin == end; }
};

// The secret in USER:PASSWORD. With no password, the user is a key.
Span secret_of_login(std::string_view login) {
  const std::size_t colon = login.find(':');
  if (colon == nowhere || login.find_first_of(" \t\n") < colon) return {};
  // These are a user and group of `docker run -u`, a format of `date -u`, and a URL of `pip install -U`.
  const bool other = std::ranges::all_of(login, [](char c) { return is_digit(c) || c == ':'; }) ||
                     login.starts_with('+') || login.substr(colon).starts_with("://");
  if (other) return {};
  return colon + 1 == login.size() ? Span{0, colon} : Span{colon + 1, login.size()};
}

// Goes through a text once, name by name. It reads ahead by one value at most, and no two names start the same value.
class Masker {
 public:
  explicit Masker(std::string_view text) : text_(text) {}

  std::string run() && {
    while (position_ < text_.size()) {
      const std::size_t begin = position_;
      position_ = end_of_name(begin);
      if (position_ > begin) {
        after_name(begin);
      } else {
        // In JSON, the letter of `\n` is not the start of a name.
        position_ += has(begin, "\\n") || has(begin, "\\t") ? 2 : 1;
      }
    }
    return std::move(result_.append(text_.substr(copied_)));
  }

 private:
  [[nodiscard]] char at(std::size_t place) const { return place < text_.size() ? text_[place] : '\0'; }
  [[nodiscard]] bool has(std::size_t place, std::string_view what) const {
    return place <= text_.size() && text_.substr(place).starts_with(what);
  }
  [[nodiscard]] std::string_view part(Span span) const { return text_.substr(span.begin, span.end - span.begin); }
  [[nodiscard]] std::size_t first_of(std::size_t place, std::string_view characters) const {
    return std::min(text_.find_first_of(characters, place), text_.size());
  }
  [[nodiscard]] std::size_t end_of_name(std::size_t place) const {
    while (is_name_character(at(place))) ++place;
    return place;
  }
  [[nodiscard]] std::size_t past_spaces(std::size_t place) const {
    while (at(place) == ' ' || at(place) == '\t') ++place;
    return place;
  }

  // The quotation mark at `place`, with the backslashes that it has within JSON or a quoted script. It may be empty.
  [[nodiscard]] std::string_view quote_at(std::size_t place) const {
    std::size_t mark = place;
    while (at(mark) == '\\' && mark < place + 3) ++mark;
    return at(mark) == '"' || at(mark) == '\'' ? part({place, mark + 1}) : "";
  }

  // `$NAME`, `${NAME}` and `$(command)` are no secrets themselves, and an auditor should see them.
  [[nodiscard]] bool is_reference(std::size_t place) const {
    if (at(place) != '$') return false;
    if (at(place + 1) == '{' || at(place + 1) == '(') return true;
    // A password such as `$Ecret` is not spelled like a variable.
    std::size_t end = place + 1;
    while (is_capital(at(end)) || is_digit(at(end)) || at(end) == '_') ++end;
    return is_capital(at(place + 1)) && !is_small(at(end));
  }

  // Where `quote` is closed on this line. This fails at most once a line for each kind of quote.
  [[nodiscard]] std::optional<std::size_t> closing(std::size_t place, std::string_view quote) const {
    for (; place < text_.size() && at(place) != '\n'; ++place) {
      if (has(place, quote) && at(place - 1) != '\\') return place;
    }
    return std::nullopt;
  }

  // The value that starts at `place`: what is between its quotes, or else up to one of `ends`.
  [[nodiscard]] Span value_at(std::size_t place, std::string_view ends = ends_a_value) const {
    const std::string_view quote = quote_at(place);
    place += quote.size();
    if (quote.empty()) return {place, first_of(place, ends)};
    // A quote at this place closes an earlier one, as in `grep "password=" file`.
    if (std::string_view(" ,;)}\n").find(at(place)) != nowhere) return {place, place};
    const std::optional<std::size_t> end = closing(place, quote);
    return {place, end ? *end : first_of(place, ends_a_value)};
  }

  void hide(Span secret) {
    if (secret.empty()) return;
    if (is_reference(secret.begin) && at(secret.begin - 1) != '\'') {
      position_ = secret.begin + std::min(part(secret).find_first_of(ends_a_value), secret.end - secret.begin);
      return;
    }
    result_.append(part({copied_, secret.begin})).append(stars);
    copied_ = position_ = secret.end;
  }

  void after_name(std::size_t begin) {
    const std::string_view name = part({begin, position_});
    const char before = begin > 0 ? at(begin - 1) : ' ';
    const bool in_query = before == '?' || before == '&';
    const bool starts_word = ends_a_value.find(before) != nowhere;
    if (has(position_, "://")) {
      mask_url(name);
    } else if (is_known_token(name)) {
      hide({begin, position_});
    } else if (name == "Bearer" && at(position_) == ' ') {
      hide(value_at(past_spaces(position_), ends_a_word));
    } else if (is_secret_flag(name)) {
      hide(flag_value());
    } else if (starts_word && is_user_flag(name)) {
      mask_login(flag_value());
    } else if (starts_word && name.starts_with("-u") && at(position_) == ':') {
      mask_login(value_at(begin + 2));
    } else if (is_secret_name(name) || (in_query && is_secret_parameter(name))) {
      mask_assigned(name);
    }
  }

  // Where a URL's login ends, counted from its start. A password that was pasted in unescaped may hold a slash.
  [[nodiscard]] std::size_t end_of_login(std::size_t begin) const {
    const std::string_view authority = part({begin, first_of(begin, "/ \t\r\n\"'`\\")});
    if (const std::size_t end = authority.rfind('@'); end != nowhere) return end;
    const std::size_t colon = authority.find(':');
    if (colon == nowhere || authority.starts_with('[') || std::ranges::all_of(authority.substr(colon + 1), is_digit)) {
      return nowhere;
    }
    const std::string_view ahead = text_.substr(begin, longest_login);
    return ahead.substr(0, ahead.find_first_of(ends_a_word)).find('@');
  }

  // Over HTTP, a user with no password is a token.
  void mask_url(std::string_view scheme) {
    const std::size_t begin = position_ + 3;
    const std::size_t end = end_of_login(begin);
    if (end == nowhere) return;
    const std::string_view login = text_.substr(begin, end);
    const std::size_t colon = login.find(':');
    if (colon != nowhere && colon + 1 < end && login.substr(colon) != ":x-oauth-basic") {
      hide({begin + colon + 1, begin + end});
    } else if (folded_end(scheme).starts_with("http")) {
      hide({begin, begin + std::min(colon, end)});
    }
  }

  // What follows a flag after `=`, after spaces, or as the next item of a list such as `["--token", "X"]`.
  [[nodiscard]] Span flag_value() const {
    if (at(position_) == '=') return value_at(position_ + 1);
    const std::size_t quoted = position_ + quote_at(position_).size();
    const std::size_t begin = past_spaces(quoted > position_ && at(quoted) == ',' ? quoted + 1 : position_);
    if (begin == position_) return {begin, begin};
    return has(begin + quote_at(begin).size(), "--") ? Span{position_, position_} : value_at(begin);
  }

  void mask_login(Span login) {
    const Span secret = secret_of_login(part(login));
    if (!secret.empty()) hide({login.begin + secret.begin, login.begin + secret.end});
  }

  // NAME=X, NAME: X, "NAME": "X" and NAME = "X".
  void mask_assigned(std::string_view name) {
    std::size_t sign = position_ + quote_at(position_).size();
    if (sign > position_ && at(sign) == ']') ++sign;
    sign = past_spaces(sign);
    if ((at(sign) != '=' && at(sign) != ':') || at(sign + 1) == at(sign)) return;
    const bool spaced = sign > position_;
    const std::size_t begin = spaced || at(sign) == ':' ? past_spaces(sign + 1) : sign + 1;
    // Without quotes this is code, such as `token = next()`, or a number or null in JSON.
    if (spaced && quote_at(begin).empty()) return;
    if (is_secret_header(name)) {
      mask_header(begin);
    } else {
      hide(value_at(begin, begin > sign + 1 ? ends_a_word : ends_a_value));
    }
  }

  // After a known scheme comes one word. Any other value is masked to its end.
  void mask_header(std::size_t place) {
    const std::size_t begin = place + quote_at(place).size();
    const std::size_t end = end_of_name(begin);
    if (at(end) == ' ' && is_one_of(folded_end(part({begin, end})), {"basic", "bearer", "token"})) {
      hide(value_at(past_spaces(end), ends_a_word));
    } else if (!is_reference(place)) {
      hide(value_at(place, ends_a_header));
    }
  }

  std::string_view text_;
  std::string result_;
  std::size_t copied_ = 0;    // `result_` stands for the text up to here.
  std::size_t position_ = 0;  // The search for the next name goes on from here.
};

// No shell splits an argument, so a value runs to its end.
std::string masked_argument(std::string_view before, std::string argument) {
  if (is_secret_flag(before) && !argument.starts_with("--")) return std::string(stars);
  const std::size_t sign = argument.find('=');
  const std::string_view name = std::string_view(argument).substr(0, sign == nowhere ? 0 : sign);
  const std::size_t login = is_user_flag(name) ? sign + 1 : 0;
  if (login > 0 || is_user_flag(before)) {
    const Span secret = secret_of_login(std::string_view(argument).substr(login));
    if (!secret.empty()) return argument.replace(login + secret.begin, secret.end - secret.begin, stars);
  }
  // With spaces in it, NAME=X may be the start of a script.
  const bool variable = std::ranges::all_of(name, is_name_character) && is_secret_name(name) &&
                        argument.find_first_of(" \t\n") == nowhere;
  if (variable || is_secret_flag(name)) return argument.replace(sign + 1, nowhere, stars);
  return masked(argument);
}

}  // namespace

std::string masked(std::string_view text) { return Masker(text).run(); }

std::vector<std::string> masked(const std::vector<std::string>& argv) {
  std::vector<std::string> result;
  result.reserve(argv.size());
  std::string_view before;
  for (const std::string& argument : argv) {
    result.push_back(masked_argument(before, argument));
    before = argument;
  }
  return result;
}

}  // namespace sandmoat::wire
