#pragma once

#include <span>

#include "sql/sql.hpp"

/// The `events` table.
namespace sandmoat::sql {

/// Stores the events and sets their `seq`. Returns false if the last of them was stored already.
bool insert_events(Connection& connection, std::span<Event> events);

/// As `RunStore::events`.
EventPage read_events(Database& database, const EventQuery& query);

/// As `RunStore::news`.
News read_news(Database& database, std::optional<std::int64_t> after);

}  // namespace sandmoat::sql
