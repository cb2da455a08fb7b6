#include "range.hpp"

#include <sandmoat/http_helpers.hpp>

#include "message.hpp"

namespace sandmoat::egress {
namespace {

constexpr std::string_view byte_unit = "bytes";

// Takes what comes before `separator` from the front of `text`, and the separator too.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view front = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), front.size() + 1));
  return front;
}

std::optional<std::uint64_t> position_in(std::string_view text) { return whole_number(text); }

std::uint64_t minus_at_most(std::uint64_t number, std::uint64_t less) { return number - std::min(number, less); }

}  // namespace

bool counts_bytes(std::string_view header) { return equal_in_any_case(header.substr(0, byte_unit.size()), byte_unit); }

std::optional<WideRange> WideRange::parse(std::string_view header, std::uint64_t margin) {
  if (!equal_in_any_case(take_until(header, '='), byte_unit) || header.find('-') == std::string_view::npos) {
    return std::nullopt;
  }
  const std::string_view first = take_until(header, '-');
  WideRange range;
  range.margin_ = margin;
  range.first_ = position_in(first);
  range.last_ = position_in(header);
  if ((!first.empty() && !range.first_) || (!header.empty() && !range.last_)) return std::nullopt;
  const bool is_empty = range.first_ ? range.last_.value_or(UINT64_MAX) < *range.first_ : range.last_.value_or(0) == 0;
  return is_empty ? std::nullopt : std::optional(range);
}

std::string WideRange::header() const {
  return "bytes=" + (first_ ? std::to_string(minus_at_most(*first_, margin_)) : "") + "-" +
         (last_ ? std::to_string(std::min<std::uint64_t>(*last_ + margin_, INT64_MAX)) : "");
}

std::optional<WideRange::Part> WideRange::part_of(std::string_view content_range) const {
  if (!equal_in_any_case(take_until(content_range, ' '), byte_unit)) return std::nullopt;
  const auto sent_first = position_in(take_until(content_range, '-'));
  const auto sent_last = position_in(take_until(content_range, '/'));
  const auto total = position_in(content_range);
  if (!sent_first || !sent_last || *sent_last < *sent_first || (!total && content_range != "*")) return std::nullopt;

  const std::uint64_t sent_end = *sent_last + 1;
  const std::uint64_t size = total.value_or(sent_end);
  const std::uint64_t start = first_ ? *first_ : minus_at_most(size, last_.value_or(0));
  const std::uint64_t asked_end = first_ && last_ ? *last_ + 1 : size;
  // A server that does not know the total shows the end by sending less than it was asked for.
  const bool has_the_end = total ? sent_end >= *total : !first_ || !last_ || sent_end < asked_end + margin_;
  if (has_the_end && start >= size) return Part{.content_range = "bytes */" + std::to_string(size)};

  // A server may send only the start of a long range. The client then asks for the rest, as it would have had to.
  const std::uint64_t end = std::min(asked_end, has_the_end ? sent_end : minus_at_most(sent_end, margin_));
  if (*sent_first > minus_at_most(start, margin_) || end <= start) return std::nullopt;
  return Part{start - *sent_first, end - start,
              "bytes " + std::to_string(start) + "-" + std::to_string(end - 1) + "/" + std::string(content_range),
              *sent_first == 0 && has_the_end};
}

}  // namespace sandmoat::egress
