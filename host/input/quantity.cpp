#include "host/input/quantity.hpp"

#include <array>
#include <charconv>
#include <cmath>

#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

struct Term {
  double number = 0;
  std::string unit;
};

// Takes a number and the letters after it from the front of `text`.
std::optional<Term> take_term(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789."));
  Term term;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), term.number, std::chars_format::fixed);
  if (error != std::errc() || end != digits.end()) return std::nullopt;
  text = trim(text.substr(digits.size()));
  const std::string_view unit = text.substr(0, text.find_first_of("0123456789. \t"));
  term.unit = lower(unit);
  text = trim(text.substr(unit.size()));
  return term;
}

std::optional<Term> only_term(std::string_view text) {
  text = trim(text);
  const auto term = take_term(text);
  return text.empty() ? term : std::nullopt;
}

std::optional<std::int64_t> rounded(double value) {
  if (value > 9e18) return std::nullopt;
  return std::llround(value);
}

std::optional<double> milliseconds_in(const std::string& unit) {
  constexpr std::array<std::pair<std::string_view, double>, 5> units{{
      {" ms msec millisecond milliseconds ", 1},
      {" s sec secs second seconds ", 1e3},
      {" m min mins minute minutes ", 60e3},
      {" h hr hrs hour hours ", 3600e3},
      {" d day days ", 86400e3},
  }};
  for (const auto& [names, length] : units) {
    if (names.find(" " + unit + " ") != std::string_view::npos) return length;
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::int64_t> parse_size(std::string_view text) {
  const auto term = only_term(text);
  if (!term) return std::nullopt;
  if (term->unit.empty() || term->unit == "b" || term->unit == "bytes") return rounded(term->number);
  const std::size_t rank = std::string_view("kmgt").find(term->unit.front());
  const std::string rest = term->unit.substr(1);
  if (rank == std::string_view::npos || !(rest.empty() || rest == "i" || rest == "ib" || rest == "b")) {
    return std::nullopt;
  }
  return rounded(term->number * std::pow(rest == "b" ? 1000.0 : 1024.0, static_cast<double>(rank + 1)));
}

std::optional<Duration> parse_duration(std::string_view text) {
  double total = 0;
  if (const auto term = only_term(text); term && term->unit.empty()) {
    total = term->number * 1000;
  } else {
    text = trim(text);
    if (text.empty()) return std::nullopt;
    while (!text.empty()) {
      const auto part = take_term(text);
      const auto unit = part ? milliseconds_in(part->unit) : std::nullopt;
      if (!part || !unit) return std::nullopt;
      total += part->number * *unit;
    }
  }
  const auto milliseconds = rounded(total);
  return milliseconds ? std::optional(Duration(*milliseconds)) : std::nullopt;
}

std::optional<std::int64_t> parse_cpu(std::string_view text) {
  const auto term = only_term(text);
  if (!term || !(term->unit.empty() || term->unit == "m")) return std::nullopt;
  return rounded(term->unit.empty() ? term->number * 1000 : term->number);
}

std::string format_size(std::int64_t bytes) {
  constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB"};
  std::size_t rank = 0;
  auto value = static_cast<double>(bytes);
  for (; value >= 1024 && rank + 1 < units.size(); ++rank) value /= 1024;
  const std::int64_t tenths = std::llround(value * 10);
  return std::to_string(tenths / 10) + (tenths % 10 == 0 ? "" : "." + std::to_string(tenths % 10)) + units.at(rank);
}

std::string format_duration(Duration duration) {
  constexpr std::array<std::pair<const char*, std::int64_t>, 4> units{
      {{"h", 3'600'000}, {"m", 60'000}, {"s", 1000}, {"ms", 1}}};
  std::string text;
  std::int64_t left = duration.count();
  for (const auto& [name, length] : units) {
    if (left >= length) text += std::to_string(left / length) + name;
    left %= length;
  }
  return text.empty() ? "0s" : text;
}

}  // namespace sandmoat::host
