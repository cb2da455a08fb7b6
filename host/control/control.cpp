#include "host/control/control.hpp"

#include "host/control/parts.hpp"
#include "host/control/snapshot_steps.hpp"

namespace sandmoat::host {

namespace {

void require_own_project(const Caller& caller, const std::string& asked) {
  if (!caller.sees(asked)) throw Error(code::forbidden, "this key is for the project " + caller.project + " alone");
}

// Room is checked now, so that a day's work is not begun only to be refused at its end.
void settle_snapshots(const ControlParts& parts, core::RunRequest& request) {
  if (request.from.snapshot.empty() && request.save.empty()) return;
  parts.kept.require_available();
  std::int64_t expected_size = 1;
  if (!request.from.snapshot.empty()) {
    const auto from = parts.snapshots().find(request.project, request.from.snapshot);
    if (!from) throw no_such_snapshot(request.project, request.from.snapshot);
    request.from = {from->record.id, from->image, from->files_since};
    expected_size = from->record.size;
  }
  if (!request.save.empty()) parts.kept.require_room(request.project, expected_size);
}

}  // namespace

core::Run with_usage(const ControlParts& parts, core::Run run) {
  if (run.state != core::State::deleted) run.usage = parts.usage(run.sandbox).value_or(run.usage);
  return run;
}

RunHandle Control::run(const Caller& caller, const std::string& id) const {
  if (!caller.is_admin() && !parts_.projects.owns_run(caller.project, id)) throw core::no_such_run(id);
  return {parts_, caller.actor, id};
}

ProjectHandle Control::project(const Caller& caller, const std::string& id) const {
  if (!caller.sees(id)) throw Error(code::not_found, "there is no project '" + id + "'");
  return {parts_, caller, id};
}

SnapshotHandle Control::snapshot(const Caller& caller, const std::string& project,
                                 const std::string& id_or_name) const {
  require_own_project(caller, project);
  parts_.kept.require_available();
  auto found = parts_.snapshots().find(project, id_or_name);
  if (!found) throw no_such_snapshot(project, id_or_name);
  return {parts_, caller.actor, std::move(*found)};
}

Administration Control::administration(const Caller& caller) const {
  if (!caller.is_admin()) throw Error(code::forbidden, "this call needs an admin key");
  return {parts_, caller.actor};
}

std::pair<RunHandle, core::Run> Control::create_run(const Caller& caller, core::RunRequest request) const {
  require_own_project(caller, request.project);
  request.actor = caller.actor;
  std::optional<core::Run> earlier = request.id.empty() ? std::nullopt : parts_.runs.find(request.id);
  if (earlier) return {run(caller, request.id), std::move(*earlier)};
  settle_snapshots(parts_, request);
  const core::Run made = parts_.runs.create(request);
  return {RunHandle(parts_, caller.actor, made.id), made};
}

Page<core::Run> Control::runs(const Caller& caller, RunQuery query, const RunFilter& filter) const {
  // A record can be large, so they are read a few at a time. One more than the page takes shows that there are more.
  constexpr std::int64_t records_per_read = 50;
  // Runs are in the order in which they were stored, and the clocks of replicas may differ.
  constexpr std::chrono::minutes clock_tolerance{5};
  require_own_project(caller, query.project);
  query.unfinished = !query.states.empty() && std::ranges::count(query.states, "deleted") == 0;
  const std::int64_t limit = query.limit;
  Page<core::Run> page;
  for (std::int64_t bytes = 0;;) {
    query.limit = filter.failed ? records_per_read : std::min(limit + 1 - std::ssize(page.items), records_per_read);
    const auto records = caller.is_admin() ? parts_.store.runs().list(query) : parts_.projects.own_runs(query);
    for (const RunRecord& record : records) {
      core::Run run = core::from_record(record);
      if (filter.since && run.created_at < *filter.since - clock_tolerance) return page;
      const bool matches =
          (!filter.failed || core::has_failed(run)) && (!filter.since || run.created_at >= *filter.since);
      if ((matches && std::ssize(page.items) == limit) || bytes >= max_page_bytes) {
        page.next = query.before;
        return page;
      }
      if (matches) page.items.push_back(with_usage(parts_, std::move(run)));
      bytes += std::ssize(record.document);
      query.before = record.position;
    }
    if (std::ssize(records) < query.limit) return page;
  }
}

EventFeed Control::events(const Caller& caller, EventQuery query) const {
  require_own_project(caller, query.project);
  std::optional<ProjectStart> start;
  if (!caller.is_admin()) start = parts_.projects.start_of(query.project);
  std::string share = query.project;
  return {parts_, std::move(share), std::move(query), start};
}

Page<Snapshot> Control::snapshots(const Caller& caller, KeptQuery query) const {
  require_own_project(caller, query.project);
  query.kind = snapshot_kind;
  const std::int64_t limit = query.limit++;
  Page<Snapshot> page;
  for (const KeptRecord& record : parts_.kept.list(query)) page.items.push_back(snapshot_in(record));
  if (std::ssize(page.items) > limit) {
    page.items.pop_back();
    page.next = page.items.back().record.position;
  }
  return page;
}

Page<core::Project> Control::projects(const Caller& caller, const PageRequest& page) const {
  if (!caller.is_admin()) return page_of(std::vector{parts_.projects.require(caller.project)}, page);
  Page<core::Project> found{parts_.projects.list(page.cursor, page.limit + 1)};
  if (std::ssize(found.items) > page.limit) {
    found.items.pop_back();
    found.next = page.cursor + page.limit;
  }
  return found;
}

Page<core::Pool::Status> Control::pools(const Caller& caller, const PageRequest& page) const {
  auto all = parts_.pool.status();
  std::erase_if(all, [&](const auto& pool) { return !caller.sees(pool.project); });
  return page_of(all, page);
}

bool Control::is_draining() const { return parts_.runs.drainer().is_draining(); }

std::vector<Driver> Control::peers() const {
  std::vector<Driver> peers;
  for (const std::string& host : parts_.store.runs().servers()) {
    const std::string address = host == parts_.host_id ? "" : parts_.store.runs().address_of(host);
    if (!address.empty()) peers.push_back({Driver::Place::peer, host, address, parts_.policy->trust});
  }
  return peers;
}

std::string Control::project_of_driven(const std::string& run) const {
  const auto driven = parts_.runs.find_driven(run);
  return driven ? driven->project : "";
}

}  // namespace sandmoat::host
