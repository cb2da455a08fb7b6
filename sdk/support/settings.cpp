#include <sandmoat/plugin.hpp>

namespace sandmoat {

std::vector<Settings> Settings::tables(const std::string& name) const {
  std::vector<Settings> found(static_cast<std::size_t>(get<std::int64_t>(name).value_or(0)));
  for (std::size_t index = 0; index < found.size(); ++index) {
    const std::string prefix = name + "." + std::to_string(index) + ".";
    for (auto at = values.lower_bound(prefix); at != values.end() && at->first.starts_with(prefix); ++at) {
      found[index].values.emplace(at->first.substr(prefix.size()), at->second);
    }
  }
  return found;
}

std::optional<Settings> Settings::table(const std::string& name) const {
  if (!values.contains(name)) return std::nullopt;
  return tables(name).at(0);
}

}  // namespace sandmoat
