#pragma once

#include "cli/copy/selection.hpp"
#include "cli/drive/project_drive.hpp"

namespace sandmoat::cli {

/// Copies a local file or folder to the drive, as `cp -r` does.
void upload_tree(const ProjectDrive& drive, const std::string& source, const std::string& destination,
                 const Selection& selection, const std::stop_token& stop);
/// Copies a file or folder from the drive, as `cp -r` does.
void download_tree(const ProjectDrive& drive, const std::string& source, const std::string& to,
                   const std::stop_token& stop);

void upload_stdin(const ProjectDrive& drive, const std::string& path);
void download_to_stdout(const ProjectDrive& drive, const std::string& path);

}  // namespace sandmoat::cli
