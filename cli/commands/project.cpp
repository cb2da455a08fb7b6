#include "cli/client.hpp"
#include "cli/commands/list.hpp"
#include "cli/records.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"
#include "host/input/grants.hpp"

namespace sandmoat::cli {
namespace {

struct ProjectBounds {
  std::vector<std::string> quota;
  std::vector<std::string> ceiling;

  void declare(Flags& flags) {
    flags.repeated("--quota", quota, "KEY=VALUE", "Such as runs=20 or memory=64GiB; an empty value clears it");
    flags.repeated("--ceiling", ceiling, "KEY=VALUE", "Such as templates=a,b or limits.memory=4GiB");
  }
};

// `--quota runs=20` and `--ceiling limits.memory=4GiB` name keys as TOML does. An empty value clears one, and a
// repeated list grows.
Json project_request(const ProjectBounds& bounds) {
  Json request = Json::object();
  for (const std::string part : {"quota", "ceiling"}) {
    for (const auto& pair : part == "quota" ? bounds.quota : bounds.ceiling) {
      const std::size_t equals = pair.find('=');
      if (equals == std::string::npos) {
        throw Error(code::invalid, "`--" + part + "` must be KEY=VALUE, not " + quote(pair));
      }
      const std::string key = pair.substr(0, equals);
      const std::string text = pair.substr(equals + 1);
      Json* place = &request[part];
      for (const auto& name : split(key, '.')) place = &(*place)[name];
      if (key.starts_with("grants.") && text.empty()) {
        *place = nullptr;
      } else if (key.starts_with("grants.")) {
        host::add_parameter_text(*place, text);
      } else if (part == "ceiling" && !key.starts_with("limits") && key != "drive" && key != "search") {
        if (text.empty() || !place->is_array()) *place = Json::array();
        for (const auto& entry : text.empty() ? std::vector<std::string>() : split(text, ',')) place->push_back(entry);
      } else if (const auto number = whole_number(text)) {
        *place = *number;
      } else if (!text.empty()) {
        *place = key == "search" && (text == "true" || text == "false") ? Json(text == "true") : Json(text);
      }
    }
  }
  return request;
}

// The bounds that are set, with sizes as people write them.
std::string bounds_text(const Json& object) {
  Json set = Json::object();
  for (const auto& item : object.items()) {
    const bool size = item.key() == "memory" || item.key() == "disk" || item.key() == "drive";
    if (item.value().is_object()) {
      for (const auto& inner : item.value().items()) set[item.key() + "." + inner.key()] = inner.value();
    } else if (!item.value().is_null()) {
      set[item.key()] = size ? Json(format_size(item.value())) : item.value();
    }
  }
  return listed(set);
}

Row project_row(const Json& project) {
  const Json& ceiling = project.at("ceiling");
  return {project.at("id"), project.at("declared") == true ? "file" : "API", bounds_text(project.at("quota")),
          ceiling.is_null() ? "any" : listed(ceiling.at("templates")),
          ceiling.is_null() ? "any" : bounds_text(ceiling.at("limits"))};
}

void print_projects(const Json& projects, bool json) {
  print_items(projects, json, {"ID", "SET BY", "QUOTA", "TEMPLATES", "LIMITS"}, project_row);
}

// A row for each service that the ceiling permits, with the bounds on its parameters.
void print_service_bounds(const Json& ceiling) {
  Json bounds = Json::object();
  if (ceiling.at("drive") != "none") bounds["drive"]["access"] = ceiling.at("drive");
  if (ceiling.at("search") == true) bounds["search"] = Json::object();
  if (!ceiling.at("connectors").empty()) bounds["connectors"]["servers"] = ceiling.at("connectors");
  for (const Json& name : ceiling.at("services")) bounds[plain(name)] = Json::object();
  bounds.update(ceiling.value("grants", Json::object()));
  if (bounds.empty()) return;
  std::vector<Row> rows{Row{"SERVICE", "CEILING"}};
  for (const auto& item : bounds.items()) {
    rows.push_back({item.key(), item.value().empty() ? "its defaults" : listed(item.value())});
  }
  print("\n");
  print_table(rows);
}

void print_project(const Json& project, bool json) {
  if (json) return print_json(project);
  print_projects(Json::array({project}), json);
  if (!project.at("ceiling").is_null()) print_service_bounds(project.at("ceiling"));
}

// The options that `create` and `update` share.
struct ProjectBoundsCommand : Command {
  std::string id;
  ProjectBounds bounds;
  bool json = false;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    flags.argument("PROJECT", id, "The project's id");
    bounds.declare(flags);
    declare_json(flags, json);
    connection.declare(flags);
  }
};

struct ProjectCreateCommand : ProjectBoundsCommand {
  [[nodiscard]] int execute() const override {
    Json request = project_request(bounds);
    request["id"] = id;
    print_project(Client(connection, Reach::either).call("POST", "/v1/projects", request), json);
    return 0;
  }
};

struct ProjectUpdateCommand : ProjectBoundsCommand {
  [[nodiscard]] int execute() const override {
    const Json request = project_request(bounds);
    if (request.empty()) throw Error(code::invalid, "say what to change: --quota or --ceiling");
    print_project(Client(connection, Reach::either).call("PATCH", project_path(id), request), json);
    return 0;
  }
};

struct ProjectShowCommand : Command {
  std::string id;
  bool json = false;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    flags.argument("PROJECT", id, "The project's id");
    declare_json(flags, json);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    print_project(Client(connection, Reach::either).call("GET", project_path(id)), json);
    return 0;
  }
};

struct ProjectListCommand : Command {
  bool json = false;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    declare_json(flags, json);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    print_projects(Client(connection, Reach::either).all_items("/v1/projects"), json);
    return 0;
  }
};

struct ProjectDeleteCommand : Command {
  std::string id;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    flags.argument("PROJECT", id, "The project's id");
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    Client(connection, Reach::either).call("DELETE", project_path(id));
    return 0;
  }
};

}  // namespace

CommandEntry project_create_command() { return entry_for<ProjectCreateCommand>("project create", "Make a project"); }

CommandEntry project_update_command() {
  return entry_for<ProjectUpdateCommand>("project update", "Change a project's quota or ceiling");
}

CommandEntry project_show_command() { return entry_for<ProjectShowCommand>("project show", "Show a project"); }

CommandEntry project_list_command() { return entry_for<ProjectListCommand>("project list", "List projects"); }

CommandEntry project_delete_command() {
  return entry_for<ProjectDeleteCommand>("project delete", "Delete a project and its keys");
}

}  // namespace sandmoat::cli
