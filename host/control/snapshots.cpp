#include "host/control/parts.hpp"
#include "host/control/snapshot_steps.hpp"
#include "host/input/quantity.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

// Beside the run's `disk`, the home folder may show what its template's `setup` left.
constexpr std::int64_t max_setup_data = 64 * GiB;

std::int64_t disk_of(const core::Run& run) { return run.resources.disk.value_or(run.resources.memory); }

SnapshotEvent event_about(const Snapshot& snapshot) { return {snapshot.record.id, snapshot.record.name}; }

}  // namespace

Error no_such_snapshot(const std::string& project, const std::string& id_or_name) {
  return {code::not_found, (project.empty() ? "there is" : "the project " + project + " has") + " no snapshot " +
                               quote(id_or_name) + "; `sandmoat snapshot list` lists them"};
}

Snapshot snapshot_for(const std::string& project, const SnapshotRequest& request, Time now) {
  Snapshot wanted{.record = {.project = project, .name = request.name}};
  if (request.expires_in) wanted.asked_expiry = now + *request.expires_in;
  return wanted;
}

Snapshots::Announce announced_by(const std::string& actor) {
  return [actor](const Snapshot& saved) { return note_of(SnapshotSaved{event_about(saved)}, actor); };
}

Snapshot save_files(const Snapshots& snapshots, GuestClient& guest, const core::Run& run, Snapshot wanted,
                    const std::string& actor, const std::stop_token& stop) {
  wanted.record.run = run.id;
  wanted.template_name = run.template_name;
  wanted.image = run.image;
  wanted.files_since = core::files_since(run);
  // A file with very many holes is saved with them filled in, which at most doubles it.
  const auto max_data = static_cast<std::uint64_t>(2 * disk_of(run) + max_setup_data);
  return snapshots.write(std::move(wanted), *guest.save(stop), max_data, announced_by(actor), stop);
}

void restore_files(const Snapshots& snapshots, GuestClient& guest, const core::Run& run, bool remote,
                   const std::stop_token& stop) {
  const auto snapshot = snapshots.find(run.project, run.from.snapshot);
  if (!snapshot) throw no_such_snapshot(run.project, run.from.snapshot);
  try {
    if (remote && snapshot->data_size > disk_of(run)) throw Error(code::no_space, "it does not fit");
    snapshots.read(*snapshot, [&](snapshot::Source& items) { guest.restore(items, stop); }, stop);
  } catch (const Error& error) {
    const std::string sizes = "; it holds " + format_size(snapshot->data_size) + ", and the run's `disk` limit is " +
                              format_size(disk_of(run)) + ", so raise that";
    throw Error(error.code(), "cannot restore the snapshot " + run.from.snapshot + ": " + error.what() +
                                  (error.code() == code::no_space ? sizes : ""));
  }
}

Snapshot save_snapshot(const ReadableSandbox& sandbox, const SnapshotRequest& request, const std::stop_token& stop) {
  sandbox->require_to_work();
  const ControlParts& parts = sandbox->parts;
  parts.kept.require_room(sandbox->run.project, 1);
  return save_files(parts.snapshots(), sandbox->guest(), sandbox->run,
                    snapshot_for(sandbox->run.project, request, parts.host.now()), sandbox->actor, stop);
}

std::unique_ptr<Reader> SnapshotHandle::as_tar(const std::stop_token& stop) const {
  auto tar = parts_.snapshots().as_tar(snapshot_, stop);
  // A store that fails must not keep anyone from their files.
  parts_.journal.await_stored(parts_.journal.defer(snapshot_.record.project, "",
                                                   note_of(SnapshotExported{event_about(snapshot_)}, caller_.actor)),
                              core::record_wait);
  return tar;
}

void SnapshotHandle::remove() const {
  caller_.require_to_work_in(snapshot_.record.project);
  if (parts_.snapshots().remove(snapshot_, note_of(SnapshotDeleted{event_about(snapshot_)}, caller_.actor))) return;
  throw no_such_snapshot(snapshot_.record.project, snapshot_.record.id);
}

}  // namespace sandmoat::host
