// The commands for projects, keys and pools.
#include "cli/client.hpp"
#include "cli/records.hpp"
#include "cli/terminal.hpp"
#include "host/input/quantity.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host::cli {
namespace {

std::string keys_path(const Options& options) {
  return project_path(options.value("--project").value_or("default")) + "/keys";
}

// `--quota runs=20` and `--ceiling limits.memory=4GiB` name keys as TOML does. An empty value clears one.
Json project_request(const Options& options) {
  Json request = Json::object();
  for (const std::string part : {"quota", "ceiling"}) {
    for (const auto& pair : options.list("--" + part)) {
      const std::size_t equals = pair.find('=');
      if (equals == std::string::npos) {
        throw Error(code::invalid, "`--" + part + "` must be KEY=VALUE, not " + quote(pair));
      }
      const std::string key = pair.substr(0, equals);
      const std::string text = pair.substr(equals + 1);
      Json* place = &request[part];
      for (const auto& name : split(key, '.')) place = &(*place)[name];
      const bool list = part == "ceiling" && !key.starts_with("limits") && key != "drive" && key != "search";
      if (list) {
        *place = text.empty() ? std::vector<std::string>() : split(text, ',');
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
std::string bounds(const Json& object) {
  Json set = Json::object();
  for (const auto& item : object.items()) {
    const bool size = item.key() == "memory" || item.key() == "disk" || item.key() == "drive";
    if (!item.value().is_null()) set[item.key()] = size ? Json(format_size(item.value())) : item.value();
  }
  return listed(set);
}

std::vector<std::string> project_row(const Json& project) {
  const Json& ceiling = project.at("ceiling");
  return {project.at("id"), project.at("declared") == true ? "file" : "API", bounds(project.at("quota")),
          ceiling.is_null() ? "any" : listed(ceiling.at("templates")),
          ceiling.is_null() ? "any" : bounds(ceiling.at("limits"))};
}

using Row = std::vector<std::string>;

int print_items(const Options& options, const Json& items, const Row& heading,
                const std::function<Row(const Json&)>& row) {
  if (options.json) return print_json({{"items", items}, {"next", nullptr}});
  std::vector<Row> rows{heading};
  for (const Json& item : items) rows.push_back(row(item));
  print_table(rows);
  return 0;
}

std::function<Row(const Json&)> columns(const Row& names) {
  return [names](const Json& item) {
    Row row;
    for (const auto& name : names) row.push_back(plain(item.at(name)));
    return row;
  };
}

int print_projects(const Options& options, const Json& projects) {
  return print_items(options, projects, {"ID", "SET BY", "QUOTA", "TEMPLATES", "LIMITS"}, project_row);
}

int print_project(const Options& options, const Json& project) {
  return options.json ? print_json(project) : print_projects(options, Json::array({project}));
}

}  // namespace

int project_create_command(const Options& options) {
  Json request = project_request(options);
  request["id"] = options.words.at(0);
  return print_project(options, Client(options, Reach::either).call("POST", "/v1/projects", request));
}

int project_update_command(const Options& options) {
  const Json request = project_request(options);
  if (request.empty()) throw Error(code::invalid, "say what to change: --quota or --ceiling");
  return print_project(options,
                       Client(options, Reach::either).call("PATCH", project_path(options.words.at(0)), request));
}

int project_show_command(const Options& options) {
  return print_project(options, Client(options, Reach::either).call("GET", project_path(options.words.at(0))));
}

int project_list_command(const Options& options) {
  return print_projects(options, Client(options, Reach::either).all_items("/v1/projects"));
}

int project_delete_command(const Options& options) {
  Client(options, Reach::either).call("DELETE", project_path(options.words.at(0)));
  return 0;
}

int key_create_command(const Options& options) {
  Json request{{"name", options.value("--name").value_or("")}};
  if (const auto when = options.value("--expires")) {
    request[parse_duration(*when) ? "expires_in" : "expires_at"] = *when;
  }
  const Json key = Client(options, Reach::either).call("POST", keys_path(options), request);
  if (options.json) return print_json(key);
  say("made " + plain(key.at("id")) + " for the project " + plain(key.at("project")) + ". It is shown only this once");
  print(plain(key.at("key")) + "\n");
  return 0;
}

int key_list_command(const Options& options) {
  return print_items(options, Client(options, Reach::either).all_items(keys_path(options)),
                     {"ID", "CREATED", "EXPIRES", "NAME"}, columns({"id", "created_at", "expires_at", "name"}));
}

int key_revoke_command(const Options& options) {
  const std::string& id = options.words.at(0);
  // It is not quoted, since people paste the key itself here.
  if (!is_dns_label(id)) throw Error(code::invalid, "that is not a key's id; `sandmoat key list` lists them");
  Client(options, Reach::either).call("DELETE", keys_path(options) + "/" + id);
  return 0;
}

int pool_list_command(const Options& options) {
  return print_items(options, Client(options, Reach::server).all_items("/v1/pools"),
                     {"PROJECT", "TEMPLATE", "SIZE", "READY", "ERROR"},
                     columns({"project", "template", "size", "ready", "error"}));
}

}  // namespace sandmoat::host::cli
