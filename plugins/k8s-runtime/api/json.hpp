#pragma once

#include <initializer_list>
#include <string>

#include <nlohmann/json.hpp>

namespace sandmoat::k8s {

using Json = nlohmann::json;
using Path = std::initializer_list<const char*>;

/// Null where any step is missing, which then reads as an empty list.
inline const Json& at(const Json& object, Path path) {
  static const Json nothing;
  const Json* value = &object;
  for (const char* step : path) {
    const auto found = value->find(step);
    if (found == value->end()) return nothing;
    value = &*found;
  }
  return *value;
}

/// Empty for anything but text.
inline std::string text_at(const Json& object, Path path) {
  const Json& value = at(object, path);
  return value.is_string() ? value.get<std::string>() : "";
}

inline std::string name_of(const Json& object) { return text_at(object, {"metadata", "name"}); }
inline std::string uid_of(const Json& object) { return text_at(object, {"metadata", "uid"}); }

/// The first of a list whose `key` is `value`, or null.
inline const Json& find_in(const Json& list, const char* key, const Json& value) {
  for (const Json& item : list) {
    if (at(item, {key}) == value) return item;
  }
  return at(list, {""});
}

inline const Json& condition(const Json& object, const char* type) {
  return find_in(at(object, {"status", "conditions"}), "type", type);
}

inline const Json& controller_of(const Json& object) {
  return find_in(at(object, {"metadata", "ownerReferences"}), "controller", true);
}

/// The path of a namespace's objects of one kind. `group` has its version, and is empty for the core's.
inline std::string path_of(const std::string& space, const std::string& plural, const std::string& group = "") {
  return (group.empty() ? "/api/v1" : "/apis/" + group) + "/namespaces/" + space + "/" + plural;
}

}  // namespace sandmoat::k8s
