#pragma once

#include <thread>

#include "pool.hpp"

/// How hosts tell each other of new events, with PostgreSQL's NOTIFY.
namespace sandmoat::postgres {

/// Sends notifications from a thread of its own, several at a time. They are not sent in the transaction that they tell
/// of, because PostgreSQL lets only one transaction with a NOTIFY commit at a time.
class Announcer {
 public:
  /// Its destructor sends what is still waiting.
  Announcer(Server& server, Host& host);

  void announce(const EventSource& source, bool changed);

 private:
  void send_until(const std::stop_token& stop);

  Pool pool_;
  Host& host_;
  std::mutex mutex_;
  std::condition_variable_any added_;
  std::set<std::string> payloads_;
  std::jthread thread_;
};

/// Tells `watcher` of each notification, until the thread is destroyed. It connects again whenever it must, and what
/// was sent meanwhile is lost.
std::jthread listen(Server& server, Host& host, Store::Watcher watcher);

}  // namespace sandmoat::postgres
