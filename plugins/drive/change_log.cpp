#include "change_log.hpp"

#include <sstream>

#include <sandmoat/random.hpp>
#include <sandmoat/text.hpp>

#include "paths.hpp"

namespace sandmoat::drive {
namespace {

constexpr std::size_t max_lines = 256;
constexpr std::chrono::days life{7};

struct Log {
  std::int64_t count = 0;
  std::vector<std::string> lines;

  explicit Log(const std::string& text) {
    std::istringstream input(text);
    std::string line;
    if (std::getline(input, line)) count = whole_number(line).value_or(0);
    while (std::getline(input, line)) lines.push_back(line);
  }

  [[nodiscard]] std::span<const std::string> last(std::size_t most) const {
    return std::span(lines).last(std::min(most, lines.size()));
  }
};

}  // namespace

std::string ChangeLog::own_key() {
  if (index_.fact("writer").empty()) index_.set_fact("writer", to_hex(random_bytes(8)));
  return joined(folder_, index_.fact("writer"));
}

void ChangeLog::add(const std::string& line) {
  const Log log(index_.fact("log"));
  std::string text = std::to_string(log.count + 1) + "\n";
  for (const std::string& kept : log.last(max_lines - 1)) text.append(kept).append("\n");
  index_.set_fact("log", text + line + "\n");
  index_.set_fact("unpublished", "yes");
}

void ChangeLog::publish() {
  if (index_.fact("unpublished").empty()) return;
  const auto upload = storage_.upload(own_key(), false, {});
  upload->write(index_.fact("log"));
  upload->prepare();
  upload->commit();
  index_.set_fact("unpublished", "");
}

void ChangeLog::read(Time now, const std::function<void(const std::vector<std::string>&, bool)>& take) {
  const std::string own = own_key();
  std::vector<Entry> files;
  storage_.walk(folder_, [&](const Entry& file) {
    if (!file.folder && file.path != own) files.push_back(file);
  });
  std::vector<std::string> lines;
  bool missed = false;
  Labels facts;
  for (const Entry& file : files) {
    const std::string seen = "seen " + name_of(file.path);
    if (index_.fact(seen + " version") == file.version) {
      const bool old = file.modified > 0 && Time(std::chrono::seconds(file.modified)) < now - life;
      if (old) storage_.remove(file.path, false);
      continue;
    }
    // One that has been replaced meanwhile is tried once more.
    auto body = storage_.read(file, 0, file.size, {});
    if (const auto newer = body ? std::nullopt : storage_.find(file.path))
      body = storage_.read(*newer, 0, newer->size, {});
    missed = missed || !body;
    if (!body) continue;
    const Log log(read_all(body.get(), 1, file.path));
    const auto news = static_cast<std::size_t>(log.count - whole_number(index_.fact(seen)).value_or(0));
    missed = missed || news > log.lines.size();
    std::ranges::copy(log.last(news), std::back_inserter(lines));
    facts.insert({{seen, std::to_string(log.count)}, {seen + " version", file.version}});
  }
  take(lines, missed);
  for (const auto& [name, value] : facts) index_.set_fact(name, value);
}

}  // namespace sandmoat::drive
