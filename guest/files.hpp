#pragma once

#include <memory>
#include <string>

#include "protocol/tree/walker.hpp"
#include "protocol/tree/writer.hpp"
#include "protocol/wire/protocol.hpp"

/// The guest's work on files. It has the uid and the mounts of the agent's code, so the kernel gives it the same
/// answers. The exception is its own folder in /proc, which `tree::resolve` keeps it out of.
namespace sandmoat::guest {

tree::Walker walker_for(int workspace_folder, const wire::Get& request);
std::unique_ptr<tree::Writer> writer_for(int workspace_folder, const wire::Put& request);
/// Deletes a file, a link, or a folder with all that is in it.
void remove_path(int workspace_folder, const std::string& path);

/// Keeps a download within the limits that the host has set.
class DownloadBudget {
 public:
  DownloadBudget(int workspace_folder, wire::Get request)
      : workspace_(workspace_folder), request_(std::move(request)), volume_left_(request_.max_bytes) {}

  /// Takes each entry in turn, with its open file. One that does not fit becomes an entry that says so.
  void charge(tree::Entry& entry, int file);

 private:
  int workspace_;
  wire::Get request_;
  std::uint64_t volume_left_;
  std::uint64_t outside_left_ = 0;
  bool may_leave_volume_ = false;
};

/// The kernel says "No space left" whether it is bytes or files that have run out. This adds when it is files.
Error with_limit_on_files(int workspace_folder, const Error& error);

}  // namespace sandmoat::guest
