#include "host/config/placement.hpp"

namespace sandmoat::host {
namespace {

// It becomes part of a URL.
std::string read_object_name(const Field& field) {
  std::string name = field.required(field.text(253));
  if (name.empty() || name.front() == '.' ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-.") != std::string::npos) {
    field.fail("must be a name of lower-case letters, digits, '-' and '.'");
  }
  return name;
}

Placement::Toleration read_toleration(const Field& table) {
  table.only({"key", "operator", "value", "effect", "seconds"});
  Placement::Toleration toleration{
      .key = table["key"].text(317).value_or(""),
      .value = table["value"].text(63),
      .effect = table["effect"].choice({"NoSchedule", "PreferNoSchedule", "NoExecute"}).value_or(""),
      .seconds = table["seconds"].integer(0, INT32_MAX)};
  if (table["operator"].choice({"Equal", "Exists"}) == "Exists") {
    if (toleration.value) table["value"].fail("cannot go with the operator Exists");
  } else {
    if (toleration.key.empty()) table["key"].fail("is required, unless the operator is Exists");
    toleration.value = toleration.value.value_or("");
  }
  return toleration;
}

}  // namespace

Placement read_placement(const Field& table, const core::LoadedPlugin& runtime) {
  for (const char* key : {"runtime_class", "node_selector", "tolerations", "pull_secrets"}) {
    if (table[key] && !runtime.can("placement"))
      table[key].fail("is not supported by the runtime " + runtime.name(), code::unsupported);
  }
  Placement placement;
  if (table["runtime_class"]) placement.runtime_class = read_object_name(table["runtime_class"]);
  for (const Field& label : table["node_selector"].members(64))
    placement.node_selector[label.key()] = label.required(label.text(63));
  for (const Field& item : table["tolerations"].items(64)) placement.tolerations.push_back(read_toleration(item));
  for (const Field& item : table["pull_secrets"].items(64)) placement.pull_secrets.push_back(read_object_name(item));
  return placement;
}

}  // namespace sandmoat::host
