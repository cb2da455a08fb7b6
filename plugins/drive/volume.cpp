#include "volume.hpp"

#include <sys/file.h>

#include <set>
#include <thread>

#include <sandmoat/scope_guard.hpp>

#include "paths.hpp"
#include "words.hpp"

namespace sandmoat::drive {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

// A line of the change log, which goes on with a path.
constexpr std::string_view changed = "changed ";

constexpr Duration reading_limit = 15s;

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

void Volume::with_index(const std::stop_token& stop, const std::function<void(Index&)>& use) {
  std::unique_lock ours(mutex_, std::defer_lock);
  // By the system's clock, since TSan does not see a lock that is taken by another.
  while (!ours.try_lock_until(std::chrono::system_clock::now() + 100ms)) require_going(stop);
  while (::flock(lock_.get(), LOCK_EX | LOCK_NB) < 0) {
    stored(errno == EWOULDBLOCK ? 0 : -1, index_file_);
    require_going(stop);
    std::this_thread::sleep_for(1ms);
  }
  const ScopeGuard unlock([this] { ::flock(lock_.get(), LOCK_UN); });
  try {
    transact(use);
  } catch (const DatabaseFull&) {
    avoid_disk_until_ = steady_clock::now() + 1min;
    index_in_memory_ = true;  // The one on disk has missed a change, so the return to it needs a scan.
    throw;
  }
}

// What has been done to the index holds even if `use` throws, since the storage has changed all the same.
void Volume::transact(const std::function<void(Index&)>& use) {
  const bool in_memory = steady_clock::now() < avoid_disk_until_ || !has_reserve(lock_, 50);
  const bool switched = in_memory != index_in_memory_;
  if (switched) index_.reset();
  // Closing it undoes a transaction that could not be ended.
  std::unique_ptr<Index> index = std::move(index_);
  if (!index)
    index = in_memory ? std::make_unique<Index>(":memory:", 0) : std::make_unique<Index>(index_file_, index_room_);
  index->database().run("BEGIN");
  if (switched) index->set_fact("scan at", "");
  std::exception_ptr failure;
  try {
    catch_up(*index);
    use(*index);
  } catch (const DatabaseFull&) {
    throw;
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
  index_in_memory_ = in_memory;
  if (failure) std::rethrow_exception(failure);
}

// A whole scan finds what was changed by other means. It takes a thousandth of the time.
void Volume::catch_up(Index& index) {
  const Time now = host_.now();
  log_of(index).read(now, [&](const std::vector<std::string>& lines, bool missed) {
    const bool whole = missed || seconds_of(now) >= whole_number(index.fact("scan at")).value_or(0);
    if (!whole) {
      for (const std::string& line : std::set(lines.begin(), lines.end())) {
        const std::string path = line.substr(line.find(' ') + 1);
        if (line.starts_with(changed) && fault_in(path).empty()) rescan(index, path);
      }
      return;
    }
    const auto began = steady_clock::now();
    rescan(index, "");
    const auto pause =
        std::clamp<Duration>(std::chrono::ceil<Duration>((steady_clock::now() - began) * 1000), 1s, 10min);
    index.set_fact("scan at", std::to_string(seconds_of(host_.now() + pause)));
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

// Asked of the storage, since the index lacks files that came by other means a moment ago.
bool Volume::is_empty_folder(const std::string& path) {
  bool empty = true;
  storage_.walk(key_of(path), [&](const Entry& entry) { empty = empty && entry.path == key_of(path); });
  return empty;
}

// Until `step` has brought the index into line with the storage, a whole scan is due.
void Volume::change(Index& index, const Order& order, const std::vector<std::string>& paths,
                    const std::function<void()>& step) {
  require_going(order.stop);
  const std::string due = index.fact("scan at");
  index.set_fact("scan at", "");
  for (const std::string& path : paths) log_of(index).add(std::string(changed) + path);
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
        if (body) {
          index.put(file, &start);
        } else {
          rescan(index, file.path);
        }
      }
      done = files.empty() || steady_clock::now() >= end;
      if (done) found = index.search(expression, folder, limit);
    });
  }
  return found;
}

bool Volume::write(const Order& order, const std::string& path, Reader* body, std::int64_t least_size) {
  std::int64_t room = 0;
  with_index(order.stop, [&](Index& index) { room = room_at(index, order.bounds, path, false); });
  if (least_size > room) throw past_quota(order.bounds);

  Entry file{path};
  std::string start;
  const ScopeGuard arrived([&] { arriving_ -= file.size; });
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
  bool removed = false;
  const auto attempt = [&](Index& index) {
    const auto entry = index.find(path);
    if (!entry) throw missing(path);
    if (entry->folder && !recursive && (!index.children(path, "", 1).empty() || !is_empty_folder(path))) {
      throw Error(code::conflict, "the folder '" + path + "' is not empty; remove it with `recursive`");
    }
    change(index, order, {path}, [&] {
      storage_.remove(key_of(path), entry->folder);
      removed = true;
      index.replace(path, [](const Storage::Visit& /*nothing*/) {});
    });
  };
  try {
    with_index(order.stop, attempt);
  } catch (const DatabaseFull&) {
    // The next use of the index has it in memory.
    if (!removed) with_index(order.stop, attempt);
  }
}

}  // namespace sandmoat::drive
