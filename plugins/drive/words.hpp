#pragma once

#include <string>
#include <string_view>

/// Text on its way into and out of SQLite's FTS5.
namespace sandmoat::drive {

/// As it is indexed. In scripts that have no spaces each character becomes a word, so that a phrase finds any stretch.
/// Empty for what is not text.
std::string searchable(std::string_view bytes);

/// An FTS5 expression in which nothing of `query` is an operator. Throws for an empty one, or past a limit.
std::string expression_for(std::string_view query);

/// One line of searchable text, from around the offset `match`.
std::string snippet_of(std::string_view text, std::size_t match);

}  // namespace sandmoat::drive
