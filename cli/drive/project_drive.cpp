#include "cli/drive/project_drive.hpp"

#include "protocol/tree/entry.hpp"

namespace sandmoat::cli {
namespace {

// A project's key is shown only its own project. An admin is shown all, and `default` is always among those.
std::string own_project(const Client& client, const std::stop_token& stop) {
  if (client.is_embedded()) return "default";
  const Json projects = client.call("GET", "/v1/projects?limit=2", {}, stop).at("items");
  return projects.size() == 1 ? projects.front().at("id").get<std::string>() : "default";
}

}  // namespace

ProjectDrive::ProjectDrive(const DriveOptions& options, const std::stop_token& stop)
    : client_(options.connection, Reach::either),
      root_(project_path(options.project ? *options.project : own_project(client_, stop)) + "/drive/") {}

bool ProjectDrive::is_folder(const std::string& path) const {
  try {
    return !client_.call("GET", folder_route(path) + "?limit=1").is_null();
  } catch (const Error& error) {
    if (error.code() != code::not_found && error.code() != code::conflict) throw;
    return false;
  }
}

std::string drive_path(std::string text) {
  if (text.starts_with("drive:")) text.erase(0, std::strlen("drive:"));
  return tree::normalize(text.erase(0, text.find_first_not_of('/')));
}

}  // namespace sandmoat::cli
