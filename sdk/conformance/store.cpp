#include <set>

#include <sandmoat/kept.hpp>
#include <sandmoat/sink.hpp>
#include <sandmoat/store.hpp>

#include "epochs.hpp"
#include "tools.hpp"

namespace sandmoat::conformance {
namespace {

constexpr const char* odd_text = "'; DROP TABLE runs; -- \"$1\" ?1 %_ \\ \xc3\xa9";
constexpr const char* odd_json = R"({"b": "'$1 é\\", "a": 1.0})";

RunRecord new_run(const std::string& project, const std::string& host = "check-host") {
  return {.id = unique("check"),
          .project = project,
          .host = host,
          .state = "ready",
          .document = odd_json,
          .cpu_millis = 100,
          .memory = 1000,
          .created_at = then};
}

std::vector<Event> new_events(const RunRecord& run, std::size_t count = 1) {
  return {
      count,
      Event{.time = then, .type = "check", .project = run.project, .run = run.id, .actor = odd_text, .data = odd_json}};
}

RunRecord add_run(RunStore& runs, RunRecord run) {
  auto events = new_events(run);
  runs.insert(run, events, {});
  return run;
}

void examine_runs(Examiner& examiner, RunStore& runs) {
  examiner.promise("a run and its events come back byte for byte", [&] {
    const RunRecord run = add_run(runs, new_run(unique("check")));
    const RunRecord found = present(runs.find(run.id), "the run");
    require(found.document == run.document && found.project == run.project && found.host == run.host &&
                found.state == run.state && !found.finished,
            "the run differs");
    const auto events = runs.events({.run = run.id}).events;
    require(events.size() == 1 && events[0].actor == odd_text && events[0].data == odd_json && events[0].time == then,
            "its event differs");
    require(!runs.find(odd_text), "it found a run that never was");
  });
  examiner.promise("of many inserts of one id, one succeeds, and the others write nothing", [&] {
    const RunRecord run = new_run(unique("check"));
    const int done = at_once(crowd, [&](int) { return failure_of([&] { add_run(runs, run); }).empty(); });
    require(done == 1, std::to_string(done) + " succeeded");
    require(runs.events({.run = run.id}).events.size() == 1, "a failed insert left its event");
  });
  examiner.promise("only a run's own host can update it", [&] {
    RunRecord run = add_run(runs, new_run(unique("check")));
    RunRecord stolen = run;
    stolen.host = "another";
    auto events = new_events(run);
    require(!runs.update(stolen, events, {}) && runs.events({.run = run.id}).events.size() == 1, "another host wrote");
    run.state = "idle";
    require(runs.update(run, events, {}) && present(runs.find(run.id), "the run").state == "idle", "its own could not");
    require(!runs.update(new_run(run.project), {}, {}), "it updated a run that never was");
  });
  examiner.promise("a quota holds under inserts at once", [&] {
    const std::string project = unique("check");
    const auto check = [](const Load& load) {
      require(load.cpu_millis == 100 * load.runs && load.memory == 1000 * load.runs && load.started == load.runs,
              "the load does not add up");
      if (load.runs >= 3) throw Error(code::over_quota, "no more than three");
    };
    const int done = at_once(
        crowd, [&](int) { return failure_of([&] { runs.insert(new_run(project), {}, {then - 1h, check}); }).empty(); });
    require(done == 3 && runs.list({.project = project}).size() == 3, std::to_string(done) + " got in, and not 3");
  });
  examiner.promise("runs are listed newest first, in pages, by state and by label", [&] {
    const std::string project = unique("check");
    RunRecord marked = new_run(project);
    marked.labels = {{"a", odd_text}, {"b", "2"}};
    marked.state = "idle";
    const std::array made{add_run(runs, marked), add_run(runs, new_run(project)), add_run(runs, new_run(project))};
    const auto page = runs.list({.project = project, .limit = 2});
    require(page.size() == 2 && page[0].id == made[2].id && page[1].id == made[1].id, "the first page is wrong");
    for (RunQuery query : {RunQuery{.before = page[1].position}, {.states = {"idle"}}, {.labels = marked.labels}}) {
      query.project = project;
      const auto found = runs.list(query);
      require(found.size() == 1 && found[0].id == marked.id, "a cursor, a state or a label selects wrongly");
    }
    require(runs.list({.labels = {{"a", odd_text}, {"b", "3"}}}).empty(), "one label of two was enough");
  });
  examiner.promise("a reader who follows `seq` misses none of the events that are appended at once", [&] {
    const RunRecord run = add_run(runs, new_run(unique("check")));
    constexpr std::size_t expected = 1 + (crowd - 1) * 20;
    std::size_t seen = 0;
    std::int64_t after = 0;
    const auto read_on = [&] {
      for (const Event& event : runs.events({.run = run.id, .after = after, .limit = 7}).events) {
        require(event.seq > std::exchange(after, event.seq), "they are out of order");
        ++seen;
      }
      return seen >= expected;
    };
    at_once(crowd, [&](int i) {
      for (int round = 0; i > 0 && round < 10; ++round) {
        auto events = new_events(run, 2);
        runs.append(events);
        require(events[0].seq > 0 && events[1].seq > events[0].seq, "`append` did not set `seq`");
      }
      return i > 0 || eventually(read_on);
    });
    require(seen == expected, "it saw " + std::to_string(seen) + " of " + std::to_string(expected));
  });
  examiner.promise("tokens that are spent at once all count", [&] {
    const RunRecord run = add_run(runs, new_run(unique("check")));
    at_once(crowd, [&](int) { return runs.spend(run.project, run.id, then, {2, 3}, {}), true; });
    require(runs.update(run, {}, {}), "the run could not be updated");
    require(present(runs.find(run.id), "the run").tokens.total() == 5L * crowd, "the run's sum is wrong");
    require(runs.spent(run.project, then) == 5L * crowd && runs.spent(run.project, then + 24h) == 0,
            "a day's is wrong");
  });
  examiner.promise("a reservation lasts until it is undone, which may be repeated", [&] {
    const std::string sandbox = unique("check");
    const auto count = [&] { return std::ranges::count(runs.reservations(), sandbox, &Reservation::sandbox); };
    runs.reserve({sandbox, "check-host", "check", "default"});
    require(count() == 1, "it is not listed");
    for (int i = 0; i < 2; ++i) runs.unreserve({sandbox});
    require(count() == 0, "it is still listed");
  });
}

void examine_events(Examiner& examiner, RunStore& runs) {
  examiner.promise("a page of events is bounded in number and in bytes, and says whether there are more", [&] {
    const RunRecord run = new_run(unique("check"));
    auto events = new_events(run, 300);
    events[2].data = '"' + std::string(100'000, 'x') + '"';
    runs.append(events);
    const EventPage few = runs.events({.run = run.id, .limit = 2});
    require(few.events.size() == 2 && few.more && few.cursor == events[1].seq, "a page that is full is wrong");
    const EventPage light = runs.events({.run = run.id, .max_bytes = 1000});
    require(light.events.size() == 2 && light.more && light.cursor == events[1].seq, "`max_bytes` did not end a page");
    const EventPage heavy = runs.events({.run = run.id, .after = light.cursor, .max_bytes = 1000});
    require(heavy.events.size() == 1 && heavy.events[0].data == events[2].data, "a large event did not come alone");
    const EventPage all = runs.events({.run = run.id, .limit = 300});
    require(all.events.size() == 300 && !all.more && all.cursor >= events.back().seq, "the last page is wrong");
    const EventPage none = runs.events({.project = run.project, .types = {"another"}});
    require(none.events.empty() && !none.more && none.cursor >= events.back().seq, "the cursor passed no event");
  });
  examiner.promise("the followers of all events and of the news miss nothing that projects write at once", [&] {
    const std::string type = unique("check");
    constexpr std::size_t expected = std::size_t{crowd - 1} * 20;
    std::int64_t news_cursor = runs.news(std::nullopt).cursor;
    EventQuery query{.types = {type}, .after = news_cursor, .limit = 7};
    std::size_t seen = 0;
    std::set<std::string> sources;
    const auto read_on = [&] {
      const EventPage page = runs.events(query);
      query.after = page.cursor;
      seen += page.events.size();
      const News news = runs.news(news_cursor);
      news_cursor = news.cursor;
      for (const EventSource& source : news.sources) sources.insert(source.run);
      return seen >= expected && sources.size() >= expected;
    };
    at_once(crowd, [&](int i) {
      const std::string project = unique("check");
      for (int round = 0; i > 0 && round < 20; ++round) {
        auto events = new_events(new_run(project));
        events[0].type = type;
        if (round % 2 == 0) events[0].id = unique("event");
        runs.append(events);
      }
      return i > 0 || eventually(read_on);
    });
    require(seen == expected && sources.size() == expected, "they saw " + std::to_string(seen) + " and " +
                                                                std::to_string(sources.size()) + " of " +
                                                                std::to_string(expected));
  });
  examiner.promise("a write that is repeated stores its events once, and counts its tokens once", [&] {
    const RunRecord run = add_run(runs, new_run(unique("check")));
    auto events = new_events(run, 4);
    for (Event& event : events) event.id = unique("event");
    runs.append(std::span(events).first(1));
    const std::int64_t first_seq = std::exchange(events[0].seq, 0);
    for (int i = 0; i < 2; ++i) runs.append(std::span(events).first(3));
    require(events[0].seq == first_seq && events[2].seq > events[1].seq, "a repeated event did not get its own `seq`");
    at_once(crowd, [&](int) {
      auto copy = events;
      runs.spend(run.project, run.id, then, {2, 3}, copy);
      return true;
    });
    require(runs.events({.run = run.id}).events.size() == 5, "an event was not stored exactly once");
    require(runs.spent(run.project, then) == 5 && present(runs.find(run.id), "the run").tokens.total() == 5,
            "the tokens were not counted exactly once");
  });
}

void finish_run(RunStore& runs, const std::string& id, Time at) {
  RunRecord run = new_run(present(runs.find(id), "the run").project);
  run.id = id;
  run.finished = true;
  run.ended_at = at;
  require(runs.update(run, {}, {}), "a run could not be finished");
}

void examine_projects(Examiner& examiner, ProjectStore& projects) {
  const auto numbered = [](int i) { return "{\"n\":" + std::to_string(i) + "}"; };
  examiner.promise("of many swaps of a project from one document, one succeeds, and its keys go with it", [&] {
    const std::string id = unique("check");
    std::string stored;
    for (int round = 0; round < 2; ++round) {
      const int won =
          at_once(crowd, [&](int i) { return projects.swap({id, numbered(round * crowd + i)}, stored, {}); });
      require(won == 1, std::to_string(won) + " succeeded");
      stored = present(projects.find(id), "the project").document;
    }
    const std::array keys{KeyRecord{unique("key"), id, odd_text, unique("hash"), then},
                          KeyRecord{unique("key"), id, "", unique("hash"), then, then + 1h}};
    for (const KeyRecord& key : keys) projects.add_key(key, {});
    require(projects.keys(id).size() == 2 && present(projects.find_key(keys[0].hash), "a key").name == odd_text &&
                present(projects.find_key(keys[1].hash), "a key").expires_at == then + 1h,
            "the keys differ");
    require(!projects.remove_key("another", keys[0].id, {}), "another project removed a key");
    require(projects.remove_key(id, keys[0].id, {}) && !projects.find_key(keys[0].hash), "a key was not removed");
    require(projects.swap({id, ""}, stored, {}) && !projects.find(id), "it was not deleted");
    require(!projects.find_key(keys[1].hash), "a key outlived its project");
  });
  examiner.promise("of many swaps of a receipt, one succeeds", [&] {
    const std::string id = unique("check");
    const int won = at_once(crowd, [&](int i) { return projects.swap_receipt({id, numbered(i), then + 1h}, ""); });
    require(won == 1 && projects.find_receipt(id), std::to_string(won) + " succeeded");
  });
  examiner.promise("a project's oldest answers make room for its newer ones, and their receipts stay", [&] {
    const auto add = [&](const std::string& project, std::int64_t size) {
      const Receipt receipt{unique("check"), "{}", then + 1h, project, std::string(std::size_t(size), 'x')};
      require(projects.swap_receipt(receipt, ""), "a receipt was refused");
      return receipt.id;
    };
    const auto kept = [&](const std::string& id) {
      return std::ssize(present(projects.find_receipt(id), "a receipt").answer);
    };
    const std::string project = unique("check");
    const std::array ids{add(unique("check"), 1), add(project, 2), add(project, 3),
                         add(project, Receipt::max_answer_bytes - 3)};
    require(kept(ids[0]) == 1, "another project's answer was dropped");
    require(kept(ids[1]) == 0, "the oldest answer was not dropped");
    require(kept(ids[2]) == 3, "an answer was dropped though there was room");
    require(projects.swap_receipt({.id = ids[3]}, "{}") && !projects.find_receipt(ids[3]), "a receipt stayed");
  });
  examiner.promise("projects are counted, and listed in pages by the bytes of their ids", [&] {
    const std::string stem = "0-" + unique("check");  // It sorts before the others.
    const std::array ids{stem + "-z", stem + "a", stem + "b", stem + "c"};
    const std::int64_t before = projects.count({});
    for (const std::string& id : ids) require(projects.swap({id, "{}"}, "", {}), "a project was refused");
    require(projects.count({ids[1], "never"}) == before + 3, "the count is wrong");
    const auto page = projects.list({.except = {ids[1]}, .offset = 1, .limit = 2});
    require(page.size() == 2 && page[0].id == ids[2] && page[1].id == ids[3], "the page is wrong");
    for (const std::string& id : ids) require(projects.swap({id, ""}, "{}", {}), "a project was not deleted");
  });
}

void examine_retention(Examiner& examiner, Store& store) {
  examiner.promise("the retention that one instance set, the next reads", [&] {
    const Retention retention{std::chrono::days(30), false};
    store.runs().set_retention(retention);
    require(make<Store>(examiner)->runs().retention() == retention, "the retention differs");
  });
}

void examine_reused_names(Examiner& examiner, Store& store) {
  examiner.promise("deleting a project moves its start past its records, which stay", [&] {
    RunStore& runs = store.runs();
    const RunRecord old = add_run(runs, new_run(unique("check")));
    runs.spend(old.project, old.id, then, {1, 2}, {});
    require(store.projects().start_of(old.project).generation == 0, "a new name has a start");
    require(store.projects().swap({old.project, ""}, "", {}), "it was not deleted");
    const ProjectStart start = store.projects().start_of(old.project);
    require(start.generation > 0 && start.run_position == present(runs.find(old.id), "the old run").position &&
                start.event_seq >= runs.events({.run = old.id}).events.at(0).seq,
            "the start is not past the old records");
    runs.spend(old.project, old.id, then, {1, 2}, {});
    require(runs.spent(old.project, then) == 0, "the old run's tokens still count");
    const RunRecord fresh = new_run(old.project);
    auto events = new_events(fresh);
    runs.insert(fresh, events, {then - 1h, [](const Load& load) { require(load.started == 0, "the old run counts"); }});
    require(
        present(runs.find(fresh.id), "the new run").position > start.run_position && events[0].seq > start.event_seq,
        "the new records are not past the start");
  });
}

void examine_hosts(Examiner& examiner, Store& store) {
  examiner.promise("what one instance wrote, the next reads, under the same id", [&] {
    const RunRecord run = add_run(make<Store>(examiner)->runs(), new_run(unique("check")));
    const auto next = make<Store>(examiner);
    require(next->runs().find(run.id).has_value(), "the run is lost");
    require(!store.id().empty() && next->id() == store.id(), "the id differs");
  });
  examiner.promise("a living host keeps its runs, and a dead host's go to one heir", [&] {
    std::array<std::unique_ptr<Store>, 3> stores;
    std::array<std::string, 3> hosts;
    for (std::size_t i = 0; i < stores.size(); ++i) {
      (stores.at(i) = make<Store>(examiner))->runs().join(hosts.at(i) = unique("host"));
    }
    stores[2]->runs().publish(hosts[2], "127.0.0.1:1");
    const RunRecord run = add_run(stores[2]->runs(), new_run(unique("check"), hosts[2]));
    RunStore& first = stores[0]->runs();
    const auto owner = [&] { return present(first.find(run.id), "the run").host; };
    first.adopt_orphans(hosts[0]);
    require(first.is_alive(hosts[2]) && owner() == hosts[2], "a living host was taken for dead");
    require(first.has_server() && first.address_of(hosts[2]) == "127.0.0.1:1", "what it published is not seen");
    const std::vector<std::string> servers = first.servers();
    require(servers.empty() || servers == std::vector{hosts[2]}, "the servers are not the hosts that have published");
    stores[2].reset();
    require(eventually([&] { return !first.is_alive(hosts[2]); }, 90s), "a dead host is taken for alive");
    const int heirs =
        at_once(2, [&](int i) { return stores.at(std::size_t(i))->runs().adopt_orphans(hosts.at(std::size_t(i))); });
    require(heirs == 1 && owner() != hosts[2], std::to_string(heirs) + " hosts adopted the run");
  });
}

void examine_cursors(Examiner& examiner) {
  const auto own = make<Store>(examiner);  // A store joins as one host.
  Store& store = *own;
  CursorStore& cursors = *offered_by<CursorStore>(store);
  const std::string sink = unique("check");
  const std::string living = unique("check");
  const auto leave = [&](const std::string& host) {
    static_cast<void>(cursors.advance(sink, {host, INT64_MAX}, then));
  };
  examiner.promise("a sink's cursor has one host at a time, and passes on only from a dead one", [&] {
    auto other = make<Store>(examiner);
    const std::string first = unique("check");
    other->runs().join(first);
    store.runs().join(living);
    const SinkCursor fresh = cursors.claim(sink, first, then);
    require(fresh.host == first && fresh.seq == 0 && cursors.advance(sink, {first, 1}, then),
            "a new cursor was not given");
    require(cursors.claim(sink, living, then).host == first, "a living host's cursor was given to another");
    require(!cursors.advance(sink, {living, 2}, then), "another host moved it");
    other.reset();
    require(eventually([&] { return cursors.claim(sink, living, then).host == living; }), "it stayed with a dead host");
    require(cursors.claim(sink, living, then).seq == 1, "it lost its place");
    require(!cursors.advance(sink, {first, 2}, then), "its earlier host moved it");
  });
  examiner.promise("`prune` spares the events that a sink has not had", [&] {
    const ScopeGuard tidy([&] { leave(living); });
    RunStore& runs = store.runs();
    const std::string run = add_run(runs, new_run(unique("check"))).id;
    finish_run(runs, run, then);
    const std::int64_t seq = runs.events({.run = run}).events.at(0).seq;
    require(cursors.advance(sink, {living, seq - 1}, then + 2h), "the cursor did not move");
    for (int i = 0; i < 3; ++i) store.prune(then + 1h, then + 1h);
    require(runs.events({.run = run}).events.size() == 1, "it took one");
    require(cursors.advance(sink, {living, seq}, then + 2h), "the cursor did not move");
    require(eventually([&] { return store.prune(then + 1h, then + 1h), !runs.find(run); }),
            "it kept one that was delivered");
  });
}

void examine_kept(Examiner& examiner, KeptStore& kept, ProjectStore& projects) {
  const auto begun = [&](const std::string& project, std::optional<Time> expires_at = {}) {
    KeptRecord record{.id = unique("check"), .project = project, .kind = "check", .name = odd_text, .created_at = then};
    record.document = odd_json;
    kept.begin(record);
    record.size = 100;
    record.expires_at = expires_at;
    return record;
  };
  const auto any_size = [](std::int64_t /*used*/) {};
  examiner.promise("a kept item counts from its `finish` until it expires or is discarded", [&] {
    const std::string project = unique("check");
    const KeptRecord first = begun(project);
    const KeptRecord second = begun(project, then + 1h);
    require(kept.list({.project = project}, then).empty(), "an item was found while it was written");
    require(kept.finish(second, any_size, {}) && kept.finish(first, any_size, {}), "an item could not be finished");
    const auto found = kept.list({.project = project, .name = odd_text}, then);
    require(found.size() == 2 && found[0].id == first.id && found[0].document == odd_json,
            "the newest is not first, or differs");
    require(kept.used(project, then) == 200 && kept.used(project, then + 1h) == 100, "the sum of the sizes is wrong");
    require(!kept.discard(first, {}), "an item was discarded as unfinished after it was finished");
    require(kept.discard(found[0], {}) && !kept.discard(found[0], {}), "an item was not discarded exactly once");
    require(kept.used(project, then) == 100, "a discarded item still counts");
    require(projects.swap({project, ""}, "", {}) && kept.used(project, then) == 0 &&
                kept.list({.project = project}, then).empty(),
            "an item outlived its project");
    kept.erase(first.id);
    kept.erase(second.id);
  });
  examiner.promise("of many items that are finished at once, only as many as fit are", [&] {
    const std::string project = unique("check");
    const auto fits = [](std::int64_t used) {
      if (used >= 200) throw Error(code::over_quota, "it does not fit");
    };
    const int finished = at_once(6, [&](int /*index*/) {
      try {
        return kept.finish(begun(project, then + 1h), fits, {});
      } catch (const Error& error) {
        if (error.code() != code::over_quota) throw;
        return false;
      }
    });
    require(finished == 2, std::to_string(finished) + " were finished, where 2 fit");
  });
}

}  // namespace

void examine_store(Examiner& examiner) {
  std::unique_ptr<Store> store;
  const bool opened = examiner.promise("it opens", [&] { (store = make<Store>(examiner))->check(); });
  if (!opened) return;
  const auto foreign = [](const RunRecord& run) { return run.document != odd_json; };
  if (std::ranges::any_of(store->runs().list({}), foreign) || store->runs().has_server()) {
    throw Error(code::conflict, "this store is in use, and the check would take its runs over; give it an empty one");
  }
  examine_runs(examiner, store->runs());
  examine_events(examiner, store->runs());
  examine_epochs(examiner, {store->epochs(), [&] { return add_run(store->runs(), new_run("check")).id; },
                            [&](const std::string& run, Time at) { finish_run(store->runs(), run, at); },
                            [&](Time before) { store->prune(before, then); }});
  examine_projects(examiner, store->projects());
  examine_retention(examiner, *store);
  examine_reused_names(examiner, *store);
  if (auto* kept = offered_by<KeptStore>(*store)) examine_kept(examiner, *kept, store->projects());
  examine_hosts(examiner, *store);
  if (offered_by<CursorStore>(*store) != nullptr) examine_cursors(examiner);
  examiner.promise("`prune` takes old finished runs with their events, and no others", [&] {
    RunStore& runs = store->runs();
    const auto finished = [&](Time at) {
      const RunRecord run = add_run(runs, new_run(unique("check")));
      finish_run(runs, run.id, at);
      return run.id;
    };
    const std::string old = finished(then);
    const std::string recent = finished(then + 2h);
    const std::string living = add_run(runs, new_run(unique("check"))).id;
    const auto is_gone = [&] { return store->prune(then + 1h, then + 1h), !runs.find(old); };
    require(eventually(is_gone) && runs.events({.run = old}).events.empty(), "an old run or its event stayed");
    for (const auto& id : {recent, living}) {
      require(runs.find(id) && runs.events({.run = id}).events.size() == 1,
              "it took a run or an event that is not due");
    }
  });
}

}  // namespace sandmoat::conformance
