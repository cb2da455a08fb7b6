#pragma once

#include "core/admission.hpp"
#include "host/control/command_records.hpp"
#include "host/control/event_feed.hpp"
#include "host/control/files.hpp"
#include "host/control/sandbox_handle.hpp"
#include "host/control/turn_calls.hpp"

namespace sandmoat::host {

class Control;

/// Which replica drives a run.
struct Driver {
  enum class Place : std::uint8_t {
    here,  ///< Or nowhere that a call could be passed to, so that this host gives the best answer that there is.
    peer,
    changing,  ///< Its host has died, and another is about to take it over.
  };
  Place place = Place::here;
  // For a peer.
  std::string host;
  std::string address;
  std::string authority;  ///< The certificate of the CA that vouches for replicas, as PEM.
};

/// A run that the caller may use, whichever replica drives it. Only `Control` makes one. For an administrator the run
/// may not exist, and its calls then throw `not_found`. A handle must outlive the tasks that it returns.
class RunHandle {
 public:
  [[nodiscard]] const std::string& id() const { return id_; }
  [[nodiscard]] std::string project() const;
  [[nodiscard]] Driver driver() const;
  /// Throws `forbidden` if the caller is a viewer. Every call that changes something does so too.
  void require_to_work() const {
    if (only_reads_) throw Error(*only_reads_);
  }

  /// With what it has used until now.
  [[nodiscard]] core::Run get() const;
  /// Throws the cause if the run ended instead of starting.
  [[nodiscard]] Task<core::Run> await_started() const;
  [[nodiscard]] core::Run update(const core::Change& change) const;
  /// It waits only briefly for the store. `save` replaces the name of the snapshot that is saved at its end, or has a
  /// failed save tried again.
  [[nodiscard]] core::Run end(const std::optional<std::string>& save = {}) const;
  /// Waits for the snapshot that is saved at the run's end, and gives its id. Throws the cause if there will be none.
  [[nodiscard]] Task<std::string> await_saved(std::stop_token stop) const;

  /// Throws unless the run takes work.
  [[nodiscard]] WorkingSandbox working() const;
  /// The same for reading, which goes on after a deadline or a failed save until the sandbox is deleted.
  [[nodiscard]] ReadableSandbox readable() const;
  /// What `path` can be downloaded from. For an artifact of a run that has ended, this waits until that is kept.
  [[nodiscard]] Task<RunFiles> await_files(std::string path, std::stop_token stop) const;

  /// Oldest first.
  [[nodiscard]] Page<CommandRecord> commands(const CommandQuery& query) const;

  /// Deletes the kept output and artifacts of a run that has ended.
  [[nodiscard]] Task<> delete_results(std::stop_token stop) const;

  /// If a call failed with `error` because the run ended, this says why the run did. Otherwise it is `error`.
  [[nodiscard]] Task<Error> explain(Error error) const;

  [[nodiscard]] EventFeed events(EventQuery query) const;
  [[nodiscard]] TurnRecord turn(const std::string& id) const;
  /// Ends when the turn is over, or `stop` fires.
  [[nodiscard]] Task<TurnRecord> await_turn(std::string id, std::stop_token stop) const;
  [[nodiscard]] std::vector<WaitingApproval> approvals() const;

 private:
  friend Control;
  RunHandle(ControlParts& parts, std::string actor, std::string id, std::optional<Error> only_reads = {})
      : parts_(&parts), actor_(std::move(actor)), id_(std::move(id)), only_reads_(std::move(only_reads)) {}

  [[nodiscard]] core::Run stored() const;
  [[nodiscard]] Task<core::Run> await_deleted(std::stop_token stop) const;
  [[nodiscard]] bool disk_is_full(const core::Run& run) const;

  ControlParts* parts_;
  std::string actor_;
  std::string id_;
  std::optional<Error> only_reads_;
};

}  // namespace sandmoat::host
