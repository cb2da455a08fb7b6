#pragma once

#include <string>
#include <string_view>

/// Text on its way into and out of SQLite's FTS5.
namespace sandmoat::drive {

/// `highlight()` is to put this before each match.
inline constexpr char match_mark = '\1';

/// As it is indexed. In scripts that have no spaces each character becomes a word, so that a phrase finds any stretch.
/// Empty for what is not text.
std::string searchable(std::string_view bytes);

/// An FTS5 expression in which nothing of `query` is an operator. Throws for an empty one, or past a limit.
std::string expression_for(std::string_view query);

/// One line from around the first match in what `highlight()` gave, or from its start.
std::string snippet_of(std::string_view highlighted);

}  // namespace sandmoat::drive
