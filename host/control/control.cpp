#include "host/control/control.hpp"

#include "host/control/parts.hpp"
#include "host/control/snapshot_steps.hpp"

namespace sandmoat::host {

namespace {

// The projects in which to search. One that is empty stands for all.
std::vector<std::string> projects_to_search(const Caller& caller, const std::string& asked) {
  caller.require_some_project();
  if (asked.empty() && !caller.sees_all()) return caller.named_projects();
  caller.require_to_see(asked);
  return {asked};
}

// Runs `query` for each project, and keeps the newest of all the records.
template <class Query, class List>
auto newest_among(const std::vector<std::string>& projects, Query query, const List& list) {
  decltype(list(query)) all;
  for (const std::string& project : projects) {
    query.project = project;
    std::ranges::move(list(query), std::back_inserter(all));
    std::ranges::sort(all, std::greater(), [](const auto& record) { return record.position; });
    if (std::ssize(all) > query.limit) all.resize(static_cast<std::size_t>(query.limit));
  }
  return all;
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
  if (caller.is_admin()) return {parts_, caller.actor, id};
  caller.require_some_project();
  const std::string project = parts_.projects.owner_of(id);
  if (!caller.sees(project)) throw core::no_such_run(id);
  if (project.empty()) return {parts_, caller.actor, id, core::no_such_run(id)};
  return {parts_, caller.actor, id, core::error_from([&] { caller.require_to_work_in(project); })};
}

ProjectHandle Control::project(const Caller& caller, const std::string& id) const {
  caller.require_some_project();
  if (!caller.sees(id)) throw Error(code::not_found, "there is no project '" + id + "'");
  return {parts_, caller, id};
}

SnapshotHandle Control::snapshot(const Caller& caller, const std::string& project,
                                 const std::string& id_or_name) const {
  const std::vector<std::string> projects = projects_to_search(caller, project);
  parts_.kept.require_available();
  for (const std::string& one : projects) {
    if (auto found = parts_.snapshots().find(one, id_or_name)) return {parts_, caller, std::move(*found)};
  }
  throw no_such_snapshot(projects.size() == 1 ? projects.front() : "", id_or_name);
}

Administration Control::administration(const Caller& caller) const {
  if (!caller.is_admin()) throw Error(code::forbidden, "this call needs an admin key");
  return {parts_, caller.actor};
}

std::pair<RunHandle, core::Run> Control::create_run(const Caller& caller, core::RunRequest request) const {
  caller.require_to_work_in(request.project);
  request.actor = caller.actor;
  request.last_check = [this](const core::Run& run) { parts_.policies.check_new_run(run); };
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
  const std::vector<std::string> projects = projects_to_search(caller, query.project);
  const auto list = [&](const RunQuery& one) {
    return caller.sees_all() ? parts_.store.runs().list(one) : parts_.projects.own_runs(one);
  };
  query.unfinished = !query.states.empty() && std::ranges::count(query.states, "deleted") == 0;
  const std::int64_t limit = query.limit;
  Page<core::Run> page;
  for (std::int64_t bytes = 0;;) {
    query.limit = filter.failed ? records_per_read : std::min(limit + 1 - std::ssize(page.items), records_per_read);
    const auto records = newest_among(projects, query, list);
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
  const std::vector<std::string> projects = projects_to_search(caller, query.project);
  if (projects.size() > 1)
    throw Error(code::invalid, "name the project whose events you want: " + join(projects, ", "));
  query.project = projects.front();
  std::optional<ProjectStart> start;
  if (!caller.sees_all()) start = parts_.projects.start_of(query.project);
  std::string share = query.project;
  return {parts_, std::move(share), std::move(query), start};
}

Page<Snapshot> Control::snapshots(const Caller& caller, KeptQuery query) const {
  const std::vector<std::string> projects = projects_to_search(caller, query.project);
  const auto list = [this](const KeptQuery& one) { return parts_.kept.list(one); };
  query.kind = snapshot_kind;
  const std::int64_t limit = query.limit++;
  Page<Snapshot> page;
  for (const KeptRecord& record : newest_among(projects, query, list)) page.items.push_back(snapshot_in(record));
  if (std::ssize(page.items) > limit) {
    page.items.pop_back();
    page.next = page.items.back().record.position;
  }
  return page;
}

Page<core::Project> Control::projects(const Caller& caller, const PageRequest& page) const {
  caller.require_some_project();
  if (!caller.sees_all()) {
    std::vector<core::Project> own;
    for (const std::string& id : caller.named_projects()) {
      if (auto project = parts_.projects.find(id)) own.push_back(std::move(*project));
    }
    return page_of(own, page);
  }
  Page<core::Project> found{parts_.projects.list(page.cursor, page.limit + 1)};
  if (std::ssize(found.items) > page.limit) {
    found.items.pop_back();
    found.next = page.cursor + page.limit;
  }
  return found;
}

Page<core::Pool::Status> Control::pools(const Caller& caller, const PageRequest& page) const {
  caller.require_some_project();
  auto all = parts_.pool.status();
  std::erase_if(all, [&](const auto& pool) { return !caller.sees(pool.project); });
  return page_of(all, page);
}

std::map<core::State, std::int64_t> Control::census(const Caller& caller) const {
  if (!caller.reads_metrics())
    throw Error(code::forbidden, "this call needs an admin key, or one with the role metrics");
  return parts_.runs.census();
}

void Control::note_failure(const Caller& caller, const CallFacts& call, const Error& error) const {
  if (error.code() == code::unauthorized) return;  // `Keys` records those that are failed sign-ins.
  CallFacts facts = call;
  // A project's members read its events, so nobody may write there by naming it.
  if (facts.project.empty() || !caller.sees(facts.project)) facts.project = caller.only_project();
  if (const auto driven = facts.run.empty() ? std::nullopt : parts_.runs.find_driven(facts.run)) {
    facts.project = driven->project;
  } else {
    facts.run.clear();
  }
  parts_.refusals.note(caller.actor, facts, error);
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
