#include "plan.hpp"

#include <stdexcept>

#include "../text.hpp"

namespace sandmoat::local {
namespace {

// Calls `visit` with the name of each member that has a single value, and with that member.
void for_each_value(auto& plan, const auto& visit) {
  visit("name", plan.name);
  visit("address", plan.address);
  visit("helper_dir", plan.helper_dir);
  visit("image", plan.image);
  visit("open_parts", plan.open_parts);
  visit("etc", plan.etc);
  visit("layer", plan.layer);
  visit("fills_layer", plan.fills_layer);
  visit("builds_image", plan.builds_image);
  visit("builder_ids", plan.builder_ids);
  visit("bubblewrap", plan.bubblewrap);
  visit("disk", plan.disk);
  visit("inodes", plan.inodes);
  visit("volume", plan.volume);
  visit("volume_folder", plan.volume_folder);
  visit("is_guard", plan.is_guard);
  visit("shared_memory", plan.shared_memory);
  visit("sidecar", plan.sidecar);
  visit("own_ids", plan.own_ids);
  visit("first_uid", plan.first_uid);
  visit("first_gid", plan.first_gid);
  visit("newuidmap", plan.newuidmap);
  visit("newgidmap", plan.newgidmap);
  visit("cgroup_version", plan.cgroup_version);
  visit("memory_rlimit", plan.memory_rlimit);
  visit("process_rlimit", plan.process_rlimit);
}

void for_each_list(auto& plan, const auto& visit) {
  visit("cgroup", plan.cgroups);
  visit("etc_folder", plan.etc_folders);
}

void for_each_map(auto& plan, const auto& visit) {
  visit("file", plan.files);
  visit("folder", plan.folders);
  visit("shown_cgroup", plan.shown_cgroups);
  visit("covered_cgroup", plan.covered_cgroups);
}

std::string write_value(const std::string& value) { return value; }
std::string write_value(const auto& value) { return std::to_string(static_cast<std::int64_t>(value)); }

void read_value(const std::string& text, std::string& value) { value = text; }
template <class Number>
void read_value(const std::string& text, Number& value) {
  value = static_cast<Number>(number(text));
}

std::invalid_argument not_a_plan() {
  return std::invalid_argument("sandmoat-holder is started by the plugin local-runtime");
}

}  // namespace

std::vector<std::string> to_arguments(const Plan& plan) {
  std::vector<std::string> arguments;
  for_each_value(
      plan, [&](const std::string& name, const auto& value) { arguments.push_back(name + "=" + write_value(value)); });
  for_each_list(plan, [&](const std::string& name, const std::vector<std::string>& items) {
    for (const std::string& item : items) arguments.push_back(name + "=" + item);
  });
  // An entry takes two arguments, because its key and its path may both hold any character.
  for_each_map(plan, [&](const std::string& name, const Files& paths) {
    for (const auto& [key, path] : paths) arguments.insert(arguments.end(), {name + "=" + key, name + "_path=" + path});
  });
  return arguments;
}

Plan plan_from_arguments(const std::vector<std::string>& arguments) {
  Plan plan;
  std::map<std::string, std::string> values;
  for (const std::string& argument : arguments) {
    const std::size_t equals = argument.find('=');
    if (equals == std::string::npos) throw not_a_plan();
    const std::string name = argument.substr(0, equals);
    const std::string value = argument.substr(equals + 1);
    for_each_list(plan, [&](const std::string& list, std::vector<std::string>& items) {
      if (name == list) items.push_back(value);
    });
    for_each_map(plan, [&](const std::string& map, Files& paths) {
      if (name == map + "_path") paths[values[map]] = value;
    });
    values[name] = value;
  }
  for_each_value(plan, [&](const std::string& name, auto& value) {
    if (!values.contains(name)) throw not_a_plan();
    read_value(values.at(name), value);
  });
  return plan;
}

}  // namespace sandmoat::local
