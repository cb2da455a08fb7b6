#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/json.hpp"

/// Shows the API's records to people.
namespace sandmoat::cli {

/// Text as it is, null as nothing, and the rest as JSON.
std::string plain(const Json& value);
/// A list as "a, b", and an object as "k=v, k=v".
std::string listed(const Json& values);

void print_json(const Json& record);

/// Prints a run's record, as JSON or as a table.
void print_run(const Json& run, bool json);

using Row = std::vector<std::string>;
using RowOfItem = std::function<Row(const Json& item)>;
/// Prints a whole list: as JSON in the API's form, or as a table with a row for each item.
void print_items(const Json& items, bool json, const Row& heading, const RowOfItem& row);
/// Makes an item's row from its members with these names.
RowOfItem columns(const Row& names);

}  // namespace sandmoat::cli
