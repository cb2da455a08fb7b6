#include "core/spelling.hpp"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include <sandmoat/text.hpp>

namespace sandmoat::core {
namespace {

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char character : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t best = std::min({row[i] + 1, row[i - 1] + 1, diagonal + (character == to[i - 1] ? 0 : 1)});
      diagonal = std::exchange(row[i], best);
    }
  }
  return row.back();
}

}  // namespace

std::string nearest(std::string_view word, std::span<const std::string_view> options) {
  const std::string wanted = lower(word.substr(0, 64));
  const auto best = std::ranges::min_element(options, {}, [&](auto option) {
    const std::size_t edits = edit_distance(wanted, option);
    return wanted.size() > 3 && option.starts_with(wanted) ? std::min<std::size_t>(edits, 2) : edits;
  });
  return best == options.end() ? "" : std::string(*best);
}

std::string suggestion(std::string_view word, std::span<const std::string_view> options, const std::string& fallback) {
  const std::string best = nearest(word, options);
  return !best.empty() && edit_distance(word.substr(0, 64), best) <= 2 ? "; the nearest is `" + best + "`" : fallback;
}

}  // namespace sandmoat::core
