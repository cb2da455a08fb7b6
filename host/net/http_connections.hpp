#pragma once

#include <list>
#include <map>
#include <memory>
#include <stop_token>

#include "host/async/loop_thread.hpp"
#include "host/async/wait.hpp"
#include "host/net/socket.hpp"

namespace sandmoat::host::http {

class Connection;

/// A task that runs on a loop until this object is destroyed, which must happen on another thread.
class LoopTask {
 public:
  LoopTask(Loop& loop, const std::function<Task<>(std::stop_token)>& make);
  ~LoopTask();
  LoopTask(const LoopTask&) = delete;
  LoopTask& operator=(const LoopTask&) = delete;

 private:
  std::stop_source stop_;
  Signal ended_;
};

/// Connections that hold memory while they wait for their clients in the same way. A client needs no key for that.
class StalledConnections {
  using Counts = std::map<std::string, std::size_t>;
  struct Entry {
    Connection* connection;
    Counts::iterator peer;
  };

 public:
  using Place = std::list<Entry>::iterator;

  Place add(Connection& connection);
  void remove(Place place);
  /// Null unless there are too many. Then it is the oldest of the peer that has the most, so that a flood from one
  /// address displaces only its own connections.
  [[nodiscard]] Connection* excess() const;

 private:
  std::list<Entry> entries_;  // Oldest first.
  Counts count_by_peer_;
};

/// The connections that this process has accepted, and the loop that serves them. All of its servers share one table,
/// as they share the limit on descriptors. Only `shared` and `loop` may be called from outside that loop.
class ConnectionTable {
 public:
  static std::shared_ptr<ConnectionTable> shared();

  [[nodiscard]] Loop& loop() const { return thread_.loop(); }
  [[nodiscard]] bool is_full() const { return count_ >= max_connections_; }
  /// Closes the connection that has been idle for longest, if there is one. Then it waits, for a moment at most, until
  /// any connection has gone.
  Task<> make_room();

 private:
  friend class Connection;

  Task<> watch_hang_ups(std::stop_token stop);
  void report_hang_ups();

  static std::size_t allowed_connections();
  static std::size_t allowed_idle_connections();
  static Fd new_epoll();

  std::size_t max_connections_ = allowed_connections();
  std::size_t max_idle_ = allowed_idle_connections();
  std::size_t count_ = 0;
  std::list<Connection*> idle_;  // Oldest first. It includes those that are stalled.
  StalledConnections handshakes_;
  StalledConnections slow_heads_;
  StalledConnections unread_answers_;
  Condition closed_;
  // The loop can only say that a socket is readable, which it also is while an upload waits to be read.
  Fd hang_ups_ = new_epoll();
  LoopThread thread_;
  LoopTask watcher_{loop(), std::bind_front(&ConnectionTable::watch_hang_ups, this)};
};

/// An accepted connection, and its entry in the table.
class Connection {
 public:
  enum class Phase : std::uint8_t {
    idle,           ///< No handler is at work for it, so it may be closed to make room.
    handshake,      ///< Idle, and in the middle of a TLS handshake.
    slow_head,      ///< Idle, and it holds a part of a request's head in memory.
    unread_answer,  ///< Idle, and it holds an answer that does not fit in the socket's buffer.
    busy,           ///< A handler or a response's body is at work for it.
    dropped,        ///< The server has shut it down.
  };

  Connection(ConnectionTable& table, Fd fd);
  ~Connection();
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  [[nodiscard]] const std::shared_ptr<Socket>& socket() const { return socket_; }
  [[nodiscard]] Phase phase() const { return phase_; }
  /// A connection that was dropped stays so.
  void set_phase(Phase phase);

  /// Gives the source of the next request's `stop`, which fires when the client goes or the connection is dropped.
  std::stop_source begin_request();
  void end_request() { request_stop_ = std::stop_source(std::nostopstate); }

  void on_hang_up();
  void drop();

 private:
  /// The group that its phase puts it in, or null.
  [[nodiscard]] StalledConnections* stalled_group() const;

  ConnectionTable& table_;
  std::shared_ptr<Socket> socket_;
  Phase phase_ = Phase::busy;
  std::list<Connection*>::iterator among_idle_;  // Valid in the idle phases.
  StalledConnections::Place among_stalled_;      // Valid while it has a `stalled_group`.
  bool hung_up_ = false;
  std::stop_source request_stop_{std::nostopstate};
};

}  // namespace sandmoat::host::http
