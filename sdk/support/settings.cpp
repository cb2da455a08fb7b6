#include <algorithm>

#include <sandmoat/plugin.hpp>

namespace sandmoat {
namespace {

template <class Map>
Map entries_under(const std::string& prefix, const Map& all) {
  Map found;
  for (auto at = all.lower_bound(prefix); at != all.end() && at->first.starts_with(prefix); ++at) {
    found.emplace(at->first.substr(prefix.size()), at->second);
  }
  return found;
}

}  // namespace

std::vector<Settings> Settings::tables(const std::string& name) const {
  std::vector<Settings> found(static_cast<std::size_t>(get<std::int64_t>(name).value_or(0)));
  for (std::size_t index = 0; index < found.size(); ++index) {
    const std::string prefix = name + "." + std::to_string(index) + ".";
    found[index] = {entries_under(prefix, values), entries_under(prefix, secrets)};
  }
  return found;
}

std::optional<Settings> Settings::table(const std::string& name) const {
  if (!values.contains(name)) return std::nullopt;
  return tables(name).at(0);
}

std::optional<RotatingSecret> Settings::secret(const std::string& name) const {
  if (const auto found = secrets.find(name); found != secrets.end()) return found->second;
  const auto fixed = get<std::string>(name);
  if (!fixed) return std::nullopt;
  return RotatingSecret{name, [text = *fixed] { return text; }};
}

bool Settings::operator==(const Settings& other) const {
  return std::ranges::equal(values, other.values, [&](const auto& ours, const auto& theirs) {
    const std::string& name = ours.first;
    if (name != theirs.first || !secrets.contains(name) || !other.secrets.contains(name)) return ours == theirs;
    return secrets.at(name).source == other.secrets.at(name).source;
  });
}

}  // namespace sandmoat
