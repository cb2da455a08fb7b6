#include "volume.hpp"

#include <sys/file.h>

#include <set>
#include <thread>

#include "file_reader.hpp"
#include "paths.hpp"
#include "words.hpp"

namespace sandmoat::drive {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

// The lines of the change log. The last two go on with a run's id and a path.
constexpr std::string_view changed = "changed ";
constexpr std::string_view replacing = "replacing ";
constexpr std::string_view settled = "settled ";

constexpr Duration reading_limit = 15s;

std::string line_of(std::string_view kind, const std::string& rest) { return std::string(kind) + rest; }

std::int64_t seconds_of(Time time) { return std::chrono::system_clock::to_time_t(time); }

void require_going(const std::stop_token& stop) {
  if (stop.stop_requested()) throw Error(code::unavailable, "the caller has gone");
}

Error past_quota(const Bounds& bounds) {
  return {code::no_space, "this would take the drive past its quota of " + std::to_string(bounds.bytes) + " bytes"};
}

// How large a file at `path` may be. Throws if nothing of its kind can be there.
std::int64_t room_at(Index& index, const Bounds& bounds, const std::string& path, bool folder) {
  const auto old = index.find(path);
  if (old && old->folder != folder) throw Error(code::conflict, "'" + path + "' is a " + (folder ? "file" : "folder"));
  Totals totals = index.totals();
  for (const std::string& parent : ancestors_of(path)) {
    const auto found = index.find(parent);
    if (found && !found->folder) throw Error(code::conflict, "'" + parent + "' is a file");
    totals.entries += found ? 0 : 1;
  }
  if (!old && totals.entries >= bounds.entries) {
    throw Error(code::no_space, "the drive can have at most " + std::to_string(bounds.entries) + " files and folders");
  }
  return std::max<std::int64_t>(bounds.bytes - totals.bytes, 0) + (old ? old->size : 0);
}

}  // namespace

Volume::Volume(Host& host, Storage& storage, const std::string& project, const std::string& index_file,
               std::int64_t index_room)
    : host_(host),
      storage_(storage),
      project_(project),
      index_file_(index_file),
      index_room_(index_room),
      lock_(stored(::open((index_file + ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600), index_file)) {}

std::string Volume::key_of(const std::string& path) const { return joined(project_ + "/files", path); }

// What has been done to the index holds even if `use` throws, since the storage has changed all the same.
void Volume::with_index(const std::stop_token& stop, const std::function<void(Index&)>& use) {
  std::unique_lock ours(mutex_, std::defer_lock);
  // By the system's clock, since TSan does not see a lock that is taken by another.
  while (!ours.try_lock_until(std::chrono::system_clock::now() + 100ms)) require_going(stop);
  while (::flock(lock_.get(), LOCK_EX | LOCK_NB) < 0) {
    stored(errno == EWOULDBLOCK ? 0 : -1, index_file_);
    require_going(stop);
    std::this_thread::sleep_for(1ms);
  }
  const std::shared_ptr<void> unlock(nullptr, [this](void* /*nothing*/) { ::flock(lock_.get(), LOCK_UN); });
  // Closing it undoes a transaction that could not be ended.
  std::unique_ptr<Index> index = index_ ? std::move(index_) : std::make_unique<Index>(index_file_, index_room_);
  index->database().run("BEGIN");
  std::exception_ptr failure;
  try {
    catch_up(*index);
    use(*index);
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  try {
    log_of(*index).publish();
  } catch (const Error& error) {
    host_.log(LogLevel::warning, std::string("other hosts will learn late of a change to the drive: ") + error.what());
  }
  index->database().run("COMMIT");
  index_ = std::move(index);
  if (failure) std::rethrow_exception(failure);
}

// A whole scan finds what was changed by other means. It takes a thousandth of the time.
void Volume::catch_up(Index& index) {
  const Time now = host_.now();
  log_of(index).read(now, [&](const std::vector<std::string>& lines, bool missed) {
    const bool whole = missed || seconds_of(now) >= whole_number(index.fact("scan at")).value_or(0);
    std::set<std::string> done;
    for (const std::string& line : lines) {
      if (!line.starts_with(changed) || (!whole && done.insert(line).second)) apply(index, line);
    }
    if (!whole) return;
    const auto began = steady_clock::now();
    rescan(index, "");
    const auto pause =
        std::clamp<Duration>(std::chrono::ceil<Duration>((steady_clock::now() - began) * 1000), 1s, 10min);
    index.set_fact("scan at", std::to_string(seconds_of(host_.now() + pause)));
    index.database().run("DELETE FROM overwrites WHERE since < ?", {seconds_of(now - 48h)});
  });
}

void Volume::rescan(Index& index, const std::string& path) {
  const std::size_t cut = key_of("").size() + 1;
  index.replace(path, [&](const Storage::Visit& visit) {
    if (const auto file = find_file(path)) return visit(*file);
    storage_.walk(key_of(path), [&](Entry entry) {
      entry.path.erase(0, cut);
      visit(entry);
    });
  });
}

void Volume::apply(Index& index, const std::string& line) {
  const std::string rest = line.substr(line.find(' ') + 1);
  if (line.starts_with(changed) && fault_in(rest).empty()) rescan(index, rest);
  if (line.starts_with(replacing))
    index.database().run("REPLACE INTO overwrites VALUES (?, ?)", {rest, seconds_of(host_.now())});
  if (line.starts_with(settled)) index.database().run("DELETE FROM overwrites WHERE what = ?", {rest});
}

void Volume::note(Index& index, const std::string& line) {
  log_of(index).add(line);
  apply(index, line);
}

// Until `step` has brought the index into line with the storage, a whole scan is due.
void Volume::change(Index& index, const Order& order, const std::vector<std::string>& paths,
                    const std::function<void()>& step) {
  require_going(order.stop);
  const std::string due = index.fact("scan at");
  index.set_fact("scan at", "");
  for (const std::string& path : paths) log_of(index).add(line_of(changed, path));
  step();
  index.set_fact("scan at", due);
}

void Volume::make_parents(Index& index, const std::string& path) {
  for (const std::string& folder : ancestors_of(path)) {
    if (index.find(folder)) continue;
    storage_.make_folder(key_of(folder));
    index.put({folder, true, 0, seconds_of(host_.now())}, nullptr);
  }
}

std::optional<Entry> Volume::find_file(const std::string& path) {
  auto file = path.empty() ? std::nullopt : storage_.find(key_of(path));
  if (file) file->path = path;
  return file;
}

std::unique_ptr<Reader> Volume::read(Entry file, std::int64_t first, std::int64_t length, const std::stop_token& stop) {
  file.path = key_of(file.path);
  return storage_.read(file, first, length, stop);
}

// Files that came by other ways are read now, a few at a time, so that writers get their turns.
Found Volume::search(const std::string& query, const std::string& folder, std::int64_t limit,
                     const std::stop_token& stop) {
  const std::string expression = expression_for(query);
  Found found;
  const auto end = steady_clock::now() + reading_limit;
  for (bool done = false; !done;) {
    with_index(stop, [&](Index& index) {
      const std::vector<Entry> files = index.unread(folder, 100);
      for (const Entry& file : files) {
        const auto body = read(file, 0, std::min<std::int64_t>(file.size, Index::max_text), stop);
        const std::string start = read_all(body.get(), Index::max_text / MiB, file.path);
        body ? index.put(file, &start) : rescan(index, file.path);
      }
      done = files.empty() || steady_clock::now() >= end;
      if (done) found = index.search(expression, folder, limit);
    });
  }
  return found;
}

bool Volume::write(const Order& order, const std::string& path, Reader* body, std::int64_t least_size) {
  const std::string overwrite = order.tidy_client + " " + path;
  bool guarded = false;
  std::int64_t room = 0;
  with_index(order.stop, [&](Index& index) {
    guarded = !order.tidy_client.empty() && index.find(path);
    if (guarded) note(index, line_of(replacing, overwrite));
    room = room_at(index, order.bounds, path, false);
  });
  if (least_size > room) throw past_quota(order.bounds);

  Entry file{path};
  std::string start;
  const std::shared_ptr<void> arrived(nullptr, [&](void* /*nothing*/) { arriving_ -= file.size; });
  const auto upload = storage_.upload(key_of(path), true, order.stop);
  StringReader nothing("");
  for_each_piece(body != nullptr ? *body : nothing, [&](std::string_view piece) {
    file.size += std::ssize(piece);
    if ((arriving_ += std::ssize(piece)) > std::max(order.bounds.bytes, room) || file.size > room)
      throw past_quota(order.bounds);
    require_going(order.stop);
    start.append(piece.substr(0, Index::max_text - start.size()));
    upload->write(piece);
  });
  upload->prepare();

  bool is_new = false;
  with_index(order.stop, [&](Index& index) {
    if (file.size > room_at(index, order.bounds, path, false)) throw past_quota(order.bounds);
    is_new = !index.find(path);
    change(index, order, {path}, [&] {
      make_parents(index, path);
      file.version = upload->commit();
      file.modified = seconds_of(host_.now());
      index.put(file, &start);
    });
    if (guarded) note(index, line_of(settled, overwrite));
  });
  return is_new;
}

bool Volume::make_folder(const Order& order, const std::string& path) {
  bool is_new = false;
  with_index(order.stop, [&](Index& index) {
    room_at(index, order.bounds, path, true);
    is_new = !index.find(path);
    if (is_new) change(index, order, {path}, [&] { make_parents(index, path + "/"); });
  });
  return is_new;
}

bool Volume::move(const Order& order, const std::string& from, const std::string& to) {
  bool is_new = false;
  with_index(order.stop, [&](Index& index) {
    const auto source = index.find(from);
    if (!source) throw missing(from);
    const bool folder = source->folder;
    if (is_within(to, from)) throw Error(code::conflict, "'" + from + "' cannot be moved into itself");
    room_at(index, {order.bounds.bytes, order.bounds.entries + 1}, to, folder);
    is_new = !index.find(to);
    if (folder && !is_new) throw Error(code::conflict, "the folder '" + to + "' exists already");
    const auto [longest, deepest] = index.extent_of(from);
    if (longest + to.size() > max_path + from.size() ||
        deepest + ancestors_of(to).size() > max_depth + ancestors_of(from).size()) {
      throw Error(code::invalid, "a path beneath '" + to + "' would have more than 800 bytes or 64 names");
    }
    change(index, order, {from, to}, [&] {
      make_parents(index, to);
      storage_.move(key_of(from), key_of(to), folder);
      for (const std::string& path : {from, to}) rescan(index, path);
    });
  });
  return is_new;
}

void Volume::remove(const Order& order, const std::string& path, bool recursive) {
  with_index(order.stop, [&](Index& index) {
    const auto entry = index.find(path);
    if (!entry) throw missing(path);
    const bool folder = entry->folder;
    const std::string overwrite = order.tidy_client + " " + path;
    bool failed = false;
    index.database().run("SELECT 1 FROM overwrites WHERE what = ?", {overwrite},
                         [&](const Row& /*any*/) { failed = true; });
    if (failed) {
      note(index, line_of(settled, overwrite));
      throw Error(code::conflict, "'" + path + "' is whole, although an upload to it failed. To delete it, ask again");
    }
    if (folder && !recursive && !index.children(path, "", 1).empty()) {
      throw Error(code::conflict, "the folder '" + path + "' is not empty; remove it with `recursive`");
    }
    change(index, order, {path}, [&] {
      storage_.remove(key_of(path), folder);
      index.replace(path, [](const Storage::Visit& /*nothing*/) {});
    });
  });
}

}  // namespace sandmoat::drive
