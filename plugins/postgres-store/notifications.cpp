#include "notifications.hpp"

#include <sys/eventfd.h>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/pause.hpp>

namespace sandmoat::postgres {
namespace {

// A payload is ".RUN PROJECT" for new events, or "!RUN" for a run that has changed.
constexpr const char* channel = "sandmoat_runs";
constexpr int retry_ms = 500;
// After one batch of notifications, the next gathers for this long.
constexpr Duration gathering_time{10};

void deliver(const std::string& payload, const Store::Watcher& watcher) {
  if (payload.empty()) return;
  const std::size_t space = payload.find(' ', 1);
  const std::string project = space == std::string::npos ? "" : payload.substr(space + 1);
  watcher(project, payload.substr(1, space - 1), payload.front() == '!');
}

// Returns when the connection breaks, or `wake` can be read.
void follow(PGconn* handle, const Fd& wake, const Store::Watcher& watcher) {
  while (::PQconsumeInput(handle) == 1) {
    while (const std::unique_ptr<PGnotify, decltype(&::PQfreemem)> news{::PQnotifies(handle), ::PQfreemem}) {
      deliver(news->extra, watcher);
    }
    std::array<pollfd, 2> events{pollfd{.fd = ::PQsocket(handle), .events = POLLIN},
                                 pollfd{.fd = wake.get(), .events = POLLIN}};
    if (::poll(events.data(), events.size(), -1) > 0 && events[1].revents != 0) return;
  }
}

}  // namespace

Announcer::Announcer(Server& server, Host& host)
    : pool_(server), host_(host), thread_([this](const std::stop_token& stop) { send_until(stop); }) {}

void Announcer::announce(const EventSource& source, bool changed) {
  const std::scoped_lock lock(mutex_);
  if (payloads_.empty()) added_.notify_one();
  payloads_.insert("." + source.run + " " + source.project);
  if (changed) payloads_.insert("!" + source.run);
}

void Announcer::send_until(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (added_.wait(lock, stop, [this] { return !payloads_.empty(); })) {
    std::string lines;
    for (const std::string& payload : std::exchange(payloads_, {})) lines += (lines.empty() ? "" : "\n") + payload;
    lock.unlock();
    try {
      const sql::Query notify("SELECT COUNT(pg_notify(?, line)) FROM unnest(string_to_array(?, chr(10))) AS line",
                              {channel, lines});
      pool_.use([&](sql::Connection& connection) { connection.execute(notify); });
    } catch (const Error& error) {
      host_.log(LogLevel::debug, std::string("notifying other hosts: ") + error.what());
    }
    pause(gathering_time, stop);
    lock.lock();
  }
}

std::jthread listen(Server& server, Host& host, Store::Watcher watcher) {
  Fd wake(checked(::eventfd(0, EFD_CLOEXEC), "eventfd"));
  return std::jthread(
      [&server, &host, watcher = std::move(watcher), wake = std::move(wake)](const std::stop_token& stop) {
        const std::stop_callback on_stop(stop, [&] { ::eventfd_write(wake.get(), 1); });
        do {
          try {
            PostgresConnection connection(server);
            connection.execute("LISTEN " + std::string(channel));
            follow(connection.handle(), wake, watcher);
          } catch (const Error& error) {
            host.log(LogLevel::debug, std::string("listening for other hosts: ") + error.what());
          }
        } while (!wait_for(wake.get(), POLLIN, retry_ms));
      });
}

}  // namespace sandmoat::postgres
