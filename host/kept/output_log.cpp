// An item's file has each command's stdout and then its stderr, one command after another. Its name is the first and
// the last command's number, as in "3-17". Its document has a row for each command: the number, the place in the file,
// and the offset and the length of each stream.

#include "host/kept/output_log.hpp"

#include <sandmoat/streams.hpp>
#include <sandmoat/text.hpp>

#include "core/json.hpp"

namespace sandmoat::host {
namespace {

constexpr std::chrono::seconds storing_delay{2};
constexpr std::size_t max_commands_in_an_item = 1000;
constexpr int max_storing_failures = 5;
constexpr std::uint64_t max_stream_offset = std::uint64_t{1} << 52U;  // JSON holds such a number exactly.

}  // namespace

void StreamEnd::trim_to(std::uint64_t start) {
  const std::uint64_t count = std::clamp(start, offset, end()) - offset;
  bytes.erase(0, count);
  offset += count;
}

void OutputLog::add(ProcessId process, Channel channel, std::uint64_t offset, std::string_view bytes) {
  if (offset > max_stream_offset || bytes.empty()) return;
  const std::scoped_lock lock(mutex_);
  Entry& entry = entries_[process];
  if (!entry.memory)
    entry = {{}, std::make_unique<MemoryBudget::Claim>(memory_, project_), MemoryBudget::Claim::free_bytes};
  StreamEnd& stream = entry.output.at(static_cast<std::size_t>(channel));
  if (offset < stream.offset || offset > stream.end()) stream = {offset, ""};
  stream.bytes.replace(offset - stream.offset, std::string::npos, bytes);

  const auto keep_last = [](StreamEnd& one, std::uint64_t count) {
    one.trim_to(one.end() - std::min(count, one.end()));
  };
  keep_last(stream, keep_);
  const std::uint64_t size = entry.output[0].bytes.size() + entry.output[1].bytes.size();
  if (size <= entry.room) return;
  if (entry.memory->try_grow_within_share(size)) {
    entry.room = size;
    return;
  }
  for (StreamEnd& one : entry.output) {
    keep_last(one, entry.room / 2);
    one.bytes.shrink_to_fit();
  }
}

void OutputLog::finish(ProcessId process) {
  const std::scoped_lock lock(mutex_);
  if (!entries_.contains(process)) return;
  if (finished_.empty()) due_at_ = kept_.host().now() + storing_delay;
  finished_.insert(process);
}

std::optional<CommandOutput> OutputLog::find(ProcessId process) {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(process);
  return found == entries_.end() ? std::nullopt : std::optional(found->second.output);
}

bool OutputLog::take_turn_to_store() {
  const std::scoped_lock lock(mutex_);
  if (!due_at_ || kept_.host().now() < *due_at_) return false;
  due_at_.reset();
  return true;
}

void OutputLog::store(Time expires_at, bool last_try) {
  const std::scoped_lock one_at_a_time(storing_);
  std::unique_lock lock(mutex_);
  const std::vector<ProcessId> all(finished_.begin(), finished_.end());
  std::optional<Error> failure;
  for (auto next = all.begin(); next != all.end();) {
    const std::vector<ProcessId> batch(next,
                                       next + std::min<std::ptrdiff_t>(all.end() - next, max_commands_in_an_item));
    next += std::ssize(batch);
    lock.unlock();
    if (!failure) failure = core::error_from([&] { write(batch, expires_at); });
    lock.lock();
    failures_ = failure ? failures_ + 1 : 0;
    if (failure && core::is_transient(*failure) && !last_try && failures_ < max_storing_failures) {
      failure.reset();
      break;
    }
    for (const ProcessId process : batch) {
      entries_.erase(process);
      finished_.erase(process);
    }
  }
  due_at_ = finished_.empty() ? std::nullopt : std::optional<Time>(kept_.host().now() + storing_delay);
  if (failure) throw Error(*failure);
}

void OutputLog::write(const std::vector<ProcessId>& processes, Time expires_at) {
  const std::string name = std::to_string(processes.front()) + "-" + std::to_string(processes.back());
  const auto draft =
      kept_.begin({.project = project_, .kind = output_kind, .name = name, .run = run_, .expires_at = expires_at});
  Json rows = Json::array();
  for (const ProcessId process : processes) {
    const auto [out, err] = find(process).value_or(CommandOutput());
    rows.push_back({process, draft->item().size, out.offset, out.bytes.size(), err.offset, err.bytes.size()});
    draft->write(out.bytes + err.bytes);
  }
  draft->item().document = to_text({{"commands", std::move(rows)}});
  draft->commit();
}

std::optional<CommandOutput> StoredOutput::find(ProcessId process) {
  if (!items_) {
    items_.emplace();
    for (KeptRecord& record : kept_.list({.kind = output_kind, .run = run_, .limit = INT32_MAX})) {
      const std::vector<std::string> ends = split(record.name, '-');
      items_->push_back({std::move(record), std::stoull(ends.front()), std::stoull(ends.back())});
    }
  }
  for (Item& item : *items_) {
    if (process < item.first || process > item.last) continue;
    if (item.places.empty()) {
      const Json document = Json::parse(item.record.document);
      for (const Json& row : document.at("commands"))
        item.places[row.at(0)] = {row.at(1), row.at(2), row.at(3), row.at(4), row.at(5)};
    }
    if (!item.places.contains(process)) continue;
    const auto [place, out_offset, out_size, err_offset, err_size] = item.places.at(process);
    const auto file =
        kept_.open(item.record, {}, static_cast<std::int64_t>(place), static_cast<std::int64_t>(out_size + err_size));
    const std::string bytes = read_all(file.get(), 4, "a command's kept output");
    return CommandOutput{{{out_offset, bytes.substr(0, out_size)}, {err_offset, bytes.substr(out_size)}}};
  }
  return std::nullopt;
}

}  // namespace sandmoat::host
