#pragma once

#include "cli/client.hpp"

namespace sandmoat::cli {

/// Which project's drive a command works on, and where.
struct DriveOptions {
  std::optional<std::string> project;
  ConnectionOptions connection;
};

/// The routes of one project's drive.
class ProjectDrive {
 public:
  /// Without `--project` it is the drive of the key's own project, and for an admin that of `default`.
  explicit ProjectDrive(const DriveOptions& options, const std::stop_token& stop = {});

  [[nodiscard]] const Client& client() const { return client_; }
  [[nodiscard]] std::string file_route(const std::string& path) const { return root_ + percent_encode(path, true); }
  [[nodiscard]] std::string folder_route(const std::string& path) const {
    return file_route(path) + (path.empty() ? "" : "/");
  }
  [[nodiscard]] bool is_folder(const std::string& path) const;

 private:
  Client client_;
  std::string root_;
};

/// A path on the drive, as the API takes it. `drive:a/b`, which is rclone's form, and `/a/b` both mean `a/b`.
std::string drive_path(std::string text);

}  // namespace sandmoat::cli
