#pragma once

#include <span>

#include "sql/sql.hpp"

/// The `events` table.
namespace sandmoat::sql {

/// Stores the events and sets their `seq`. Returns false if the last of them was stored already.
bool insert_events(Connection& connection, std::span<Event> events);

/// The most events that one statement stores.
inline constexpr std::size_t events_per_statement = 32;

/// Stores up to `events_per_statement` events with one statement, if `condition` holds. That is SQL, and is tested once
/// before any event is numbered. Returns true, with each `seq` set, only if all of the events were stored now.
bool insert_events_if(Connection& connection, std::span<Event> events, const Query& condition);

/// Tells the database's watchers of events that have been committed.
void announce_events(Database& database, std::span<const Event> events);

/// Runs `query`, and stores the events if it changed one row. Returns whether it did.
bool change_one_row(Connection& connection, const Query& query, std::span<Event> events);

/// Makes a change to what belongs to `project`. `change` returns whether it made one, and has then also stored the
/// events, which are announced.
bool write_with_events(Database& database, const WriteOptions& options, const std::string& project,
                       std::span<Event> events, const std::function<bool(Connection&)>& change);

/// As `RunStore::events`.
EventPage read_events(Database& database, const EventQuery& query);

/// As `RunStore::news`.
News read_news(Database& database, std::optional<std::int64_t> after);

}  // namespace sandmoat::sql
