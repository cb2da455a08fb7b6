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
  visit("bubblewrap", plan.bubblewrap);
  visit("disk", plan.disk);
  visit("inodes", plan.inodes);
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
  for (const std::string& cgroup : plan.cgroups) arguments.push_back("cgroup=" + cgroup);
  // A file takes two arguments, because its name and its path may both hold any character.
  for (const auto& [name, path] : plan.files) arguments.insert(arguments.end(), {"file=" + name, "file_path=" + path});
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
    if (name == "cgroup") plan.cgroups.push_back(value);
    if (name == "file_path") plan.files[values["file"]] = value;
    values[name] = value;
  }
  for_each_value(plan, [&](const std::string& name, auto& value) {
    if (!values.contains(name)) throw not_a_plan();
    read_value(values.at(name), value);
  });
  return plan;
}

}  // namespace sandmoat::local
