#include "core/projects.hpp"

#include <sandmoat/digest.hpp>
#include <sandmoat/random.hpp>
#include <sandmoat/roles.hpp>

#include "core/document.hpp"
#include "core/services.hpp"

namespace sandmoat::core {

template <>
struct document::Members<Quota> {
  static void of(auto& quota, const auto& member) {
    member("runs", quota.runs);
    member("runs_per_hour", quota.runs_per_hour);
    member("cpu_millis", quota.cpu_millis);
    member("memory", quota.memory);
    member("tokens_per_run", quota.tokens_per_run);
    member("tokens_per_day", quota.tokens_per_day);
    member("storage", quota.storage);
    member("services", quota.services);
  }
};

template <>
struct document::Members<Ceiling> {
  static void of(auto& ceiling, const auto& member) {
    member("templates", ceiling.templates);
    member("limits", ceiling.limits);
    member("allow", ceiling.allow);
    member("credentials", ceiling.credentials);
    member("models", ceiling.models);
    member("grants", ceiling.services);
  }
};

template <>
struct document::Members<Project> {
  static void of(auto& project, const auto& member) {
    member("quota", project.quota);
    member("ceiling", project.ceiling);
  }
};

namespace {

Project from_document(const std::string& id, const std::string& text) {
  Project project{.id = id};
  if (text.empty()) return project;
  const Json stored = Json::parse(text);
  document::read(stored, project);
  document::read_first_format(stored, project);
  return project;
}

ProjectRecord to_record(const Project& project) {
  Json stored = document::write(project);
  document::write_first_format(project, stored);
  return {project.id, to_text(stored)};
}

Error no_such_project(const std::string& id) { return {code::not_found, "there is no project '" + id + "'"}; }

Json cores(const std::optional<std::int64_t>& millis) { return millis ? thousandths(*millis) : Json(); }

struct KeyKind {
  AccessRole role;
  std::string_view secret_prefix;
  std::string_view hash_prefix;
};

// A key's role is part of its stored hash. So a store cannot lose it, and release 0.1.0, which would take every key
// for a member's, finds none of the others.
constexpr std::array key_kinds{KeyKind{AccessRole::viewer, "smv_", "viewer:"},
                               KeyKind{AccessRole::metrics, "smm_", "metrics:"},
                               KeyKind{AccessRole::member, "smk_", ""}};

std::string stored_hash(std::string_view secret) {
  const auto* kind = std::ranges::find(key_kinds, secret.substr(0, 4), &KeyKind::secret_prefix);
  return std::string(kind == key_kinds.end() ? "" : kind->hash_prefix) + sha256_hex(secret);
}

}  // namespace

AccessRole role_of(const KeyRecord& key) {
  return std::ranges::find_if(key_kinds, [&](const KeyKind& kind) { return key.hash.starts_with(kind.hash_prefix); })
      ->role;
}

bool is_project_key(std::string_view secret) {
  return std::ranges::count(key_kinds, secret.substr(0, 4), &KeyKind::secret_prefix) > 0;
}

Json project_as_json(const Project& project) {
  using document::write;
  const Quota& quota = project.quota;
  Json ceiling;
  if (project.ceiling) {
    const Limits& limits = project.ceiling->limits;
    ceiling = write(*project.ceiling);
    ceiling["allow"] = rules_as<Json>(project.ceiling->allow);
    for (Json& entry : ceiling["credentials"]) entry = {{"name", entry}};
    ceiling["limits"] = {{"cpu", cores(limits.cpu_millis)},
                         {"memory", write(limits.memory)},
                         {"disk", write(limits.disk)},
                         {"pids", write(limits.pids)},
                         {"deadline", limits.deadline ? thousandths(limits.deadline->count()) : Json()}};
  }
  return {{"id", project.id},
          {"declared", project.declared},
          {"quota",
           {{"runs", write(quota.runs)},
            {"runs_per_hour", write(quota.runs_per_hour)},
            {"cpu", cores(quota.cpu_millis)},
            {"memory", write(quota.memory)},
            {"tokens_per_run", write(quota.tokens_per_run)},
            {"tokens_per_day", write(quota.tokens_per_day)},
            {"storage", write(quota.storage)},
            {"services", write(quota.services)}}},
          {"ceiling", ceiling}};
}

std::optional<Project> Projects::find(const std::string& id) {
  if (id == host_project) return std::nullopt;
  const auto policy = parts_.policy.get();
  if (const auto declared = policy->projects.find(id); declared != policy->projects.end()) return declared->second;
  const auto record = parts_.store.projects().find(id);
  if (!record && id != default_name) return std::nullopt;
  return from_document(id, record ? record->document : "");
}

Project Projects::require(const std::string& id) {
  auto project = find(id);
  if (!project) throw no_such_project(id);
  return std::move(*project);
}

std::vector<std::string> Projects::built_in() const {
  const auto policy = parts_.policy.get();
  std::vector<std::string> ids;
  if (!policy->projects.contains(default_name)) ids.emplace_back(default_name);
  for (const auto& [id, project] : policy->projects) ids.push_back(id);
  return ids;
}

// The built-in projects are merged with a stretch of the stored ones, which starts early enough for the case that all
// built-in ones come before the page.
std::vector<Project> Projects::list(std::int64_t offset, std::int64_t limit) {
  const std::vector<std::string> others = built_in();
  const std::int64_t skipped = std::max<std::int64_t>(offset - std::ssize(others), 0);
  const auto records =
      parts_.store.projects().list({.except = others, .offset = skipped, .limit = offset - skipped + limit});
  if (skipped > 0 && records.empty()) return {};
  std::map<std::string, const ProjectRecord*> merged;
  for (const ProjectRecord& record : records) merged.emplace(record.id, &record);
  for (const std::string& id : others) merged.emplace(id, nullptr);

  std::vector<Project> page;
  std::int64_t position = skipped;
  for (const auto& [id, record] : merged) {
    if (position++ < offset || std::ssize(page) == limit) continue;
    auto project = record != nullptr ? from_document(id, record->document) : find(id);
    if (project) page.push_back(std::move(*project));
  }
  return page;
}

bool Projects::swap(const ProjectRecord& project, const std::string& expected, std::vector<Note> notes) {
  return parts_.journal.record(project.id, "", std::move(notes), [&](std::span<Event> events) {
    return parts_.store.projects().swap(project, expected, events);
  });
}

Project Projects::create(Project project, const std::string& actor) {
  fit_service_bounds(project, *parts_.policy.get());
  const Error taken(code::conflict, "the project '" + project.id + "' exists already");
  if (find(project.id) || project.id == host_project) throw Error(taken);
  if (const auto others = built_in(); std::ssize(others) + parts_.store.projects().count(others) >= max_projects) {
    throw Error(code::limit_reached, "there are 10000 projects already");
  }
  // A project of this name that was taken out of the configuration was never deleted, and may have left keys.
  if (!erase(project.id, "", actor)) throw Error(taken);
  if (!swap(to_record(project), "", {note_of(ProjectCreated{project, present_}, actor)})) throw Error(taken);
  return project;
}

bool Projects::erase(const std::string& id, const std::string& expected, const std::string& actor) {
  std::vector<Note> notes;
  for (const KeyRecord& key : parts_.store.projects().keys(id)) {
    notes.push_back(note_of(KeyRevoked{key.id}, actor));
  }
  if (!expected.empty()) notes.push_back(note_of(ProjectDeleted{id}, actor));
  return swap({id, ""}, expected, std::move(notes));
}

std::string Projects::stored_document(const std::string& id) {
  if (parts_.policy->projects.contains(id)) {
    throw Error(code::conflict, "the project '" + id + "' is declared in the configuration, so change it there");
  }
  const auto record = parts_.store.projects().find(id);
  if (!record && id != default_name) throw no_such_project(id);
  return record ? record->document : "";
}

Project Projects::update(const std::string& id, const std::function<void(Project&)>& change, const std::string& actor) {
  while (true) {
    const std::string before = stored_document(id);
    Project project = from_document(id, before);
    change(project);
    fit_service_bounds(project, *parts_.policy.get());
    if (swap(to_record(project), before, {note_of(ProjectUpdated{project, present_}, actor)})) return project;
  }
}

void Projects::remove(const std::string& id, const std::string& actor) {
  if (id == default_name) throw Error(code::conflict, "the project 'default' always exists");
  while (true) {
    const std::string before = stored_document(id);
    for (const RunRecord& run : parts_.store.runs().list({.project = id, .unfinished = true, .limit = INT32_MAX})) {
      if (!from_record(run).ending) throw Error(code::conflict, "the project '" + id + "' still has the run " + run.id);
    }
    if (erase(id, before, actor)) return;
  }
}

ProjectStart Projects::start_of(const std::string& project) { return parts_.store.projects().start_of(project); }

std::string Projects::unique_name(const std::string& project) {
  const std::int64_t generation = start_of(project).generation;
  return generation == 0 ? project : project + "#" + std::to_string(generation);
}

std::string Projects::owner_of(const std::string& run) {
  const auto record = parts_.store.runs().find(run);
  return record && record->position > start_of(record->project).run_position ? record->project : "";
}

void Projects::require_not_replaced(const std::string& project, const std::string& run) {
  if (start_of(project).run_position == 0 || owner_of(run) == project) return;
  throw Error(code::forbidden, "the run's project no longer exists, and its name has passed to another");
}

// Runs are listed newest first, so a page that loses some here is the last one.
std::vector<RunRecord> Projects::own_runs(const RunQuery& query) {
  auto records = parts_.store.runs().list(query);
  const ProjectStart start = start_of(query.project);
  std::erase_if(records, [&](const RunRecord& record) { return record.position <= start.run_position; });
  return records;
}

Projects::NewKey Projects::create_key(const std::string& project, const std::string& name, AccessRole role,
                                      std::optional<Time> expires_at, const std::string& actor) {
  const Time now = parts_.host.now();
  require(project);
  if (expires_at && *expires_at <= now) throw Error(code::invalid, "`expires_at` has passed already");
  if (parts_.store.projects().keys(project).size() >= max_keys) {
    throw Error(code::limit_reached, "the project has 1000 keys; revoke some");
  }
  const auto* kind = std::ranges::find(key_kinds, role, &KeyKind::role);
  if (kind == key_kinds.end())
    throw Error(code::invalid, "admin keys are in the configuration, as `server.admin_keys`");
  NewKey key{.secret = random_secret(kind->secret_prefix)};
  key.record = {random_name("key-"), project, name, stored_hash(key.secret), now, expires_at};
  const Note created = note_of(KeyCreated{key.record.id, name, role_name(role)}, actor);
  parts_.journal.record(project, "", {created}, [&](std::span<Event> events) {
    parts_.store.projects().add_key(key.record, events);
    return true;
  });
  return key;
}

std::optional<KeyRecord> Projects::authenticate(const std::string& secret) {
  auto key = parts_.store.projects().find_key(stored_hash(secret));
  if (!key || revocations_.refuses(*key)) return std::nullopt;
  if ((key->expires_at && *key->expires_at <= parts_.host.now()) || !find(key->project)) return std::nullopt;
  return key;
}

}  // namespace sandmoat::core
