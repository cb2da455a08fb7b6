#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include <sandmoat/fair_share.hpp>
#include <sandmoat/store.hpp>

#include "core/run.hpp"

namespace sandmoat::core {

class Executor;

/// Something that happened, before the journal gives it a time and a number. The store keeps a note once, however
/// often it or a copy of it is written. So a write whose reply was lost is repeated with the same note.
struct Note {
  Note(std::string type, const nlohmann::ordered_json& data, std::string actor = host_actor, std::string turn = "");
  /// For `data` that is JSON text already.
  static Note encoded(std::string type, std::string data, std::string actor = host_actor, std::string turn = "");
  /// Marks it as something that the sandbox reported, and that the host did not see for itself.
  Note&& from_sandbox() &&;

  Event event;

 private:
  explicit Note(Event unstamped) : event(std::move(unstamped)) {}
};

/// The one way to write events, and what goes with them. What it has stored, it then announces.
///
/// Most writes block until the store has them, and throw if it fails. What has happened already is deferred instead: it
/// waits in its run's backlog, which goes ahead of the events of any later write for that run.
class Journal {
  struct Receipt;

 public:
  /// Stands for a deferred event. It is null if the event was dropped.
  using Ticket = std::shared_ptr<Receipt>;

  /// These bound the backlogs of one project's runs. All projects together share a third more.
  static constexpr std::size_t max_deferred_events = 10'000;
  static constexpr std::size_t max_deferred_bytes = 64 * MiB;

  using Write = std::function<bool(std::span<Event>)>;
  using Observer = std::function<void(const Event&)>;
  Journal(RunStore& store, Host& host, Executor& executor, Observer observer)
      : store_(store), host_(host), executor_(executor), observer_(std::move(observer)) {}
  ~Journal();

  void insert(const Run& run, std::vector<Note> notes, const Admission& admission);
  /// False if another host has taken the run over.
  [[nodiscard]] bool update(const Run& run, std::vector<Note> notes, const Admission& admission);
  void append(const std::string& project, const std::string& run, Note note);
  /// Has `write` store the notes along with a change of its own, and returns what that does: whether it wrote.
  bool record(const std::string& project, const std::string& run, std::vector<Note> notes, const Write& write);

  /// Has the note stored in the background, however long that takes. It does not block. If the backlogs are full, the
  /// note is dropped, with an error in the log.
  Ticket defer(const std::string& project, const std::string& run, Note note);
  /// Waits for at most `limit` until a deferred event is stored. Returns whether it is.
  bool await_stored(const Ticket& ticket, Duration limit, const std::stop_token& stop = {});
  /// Tries again to store the backlogs that the store has refused. It does not block.
  void tick();
  /// How many events the backlogs hold.
  std::size_t deferred();

 private:
  enum class Outcome : std::uint8_t { waiting, stored, dropped };
  struct Receipt {
    Outcome outcome = Outcome::waiting;
    std::condition_variable_any settled;
  };
  struct Deferred {
    Event event;
    Ticket ticket;
    ScopeGuard place;
    ScopeGuard room;
  };
  /// It leaves `backlogs_` when its last event does, and is then not used again.
  struct Backlog {
    std::string project;
    std::deque<Deferred> events;
    std::condition_variable_any changed;
    bool posted = false;   // A task has been started to store it.
    bool writing = false;  // A thread is storing it.
    std::optional<Time> retry_at;
  };

  [[nodiscard]] Event stamp(const std::string& project, const std::string& run, Note note) const;
  std::shared_ptr<Backlog> backlog_of(const std::string& run);
  void post_flush(const std::string& run, const std::shared_ptr<Backlog>& backlog);  // Needs the mutex held.
  void flush(const std::string& run, Backlog& backlog);
  bool write_behind(const std::string& run, Backlog& backlog, std::size_t most, std::vector<Event> events,
                    const Write& write);
  bool write_and_announce(std::span<Event> events, const Write& write);
  void shorten(const std::string& run, Backlog& backlog, std::size_t count, Outcome outcome);  // Needs the mutex held.
  void report_loss(const Event& event, const std::string& cause);

  RunStore& store_;
  Host& host_;
  Executor& executor_;
  Observer observer_;
  std::mutex mutex_;  // Never held across a call to the store.
  FairShare places_{(max_deferred_events * 4 + 2) / 3};
  FairShare bytes_{max_deferred_bytes * 4 / 3};
  std::map<std::string, std::shared_ptr<Backlog>> backlogs_;
  std::size_t deferred_events_ = 0;
};

}  // namespace sandmoat::core
