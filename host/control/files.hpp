#pragma once

#include <stop_token>

#include "host/async/body.hpp"
#include "host/control/events.hpp"
#include "host/control/page.hpp"
#include "host/control/sandbox_handle.hpp"
#include "protocol/tree/entry.hpp"

/// The files that a sandbox's user can reach. A path is as `tree::sandbox_path` gives it, and links in it are followed.
///
/// A change is recorded before it is made, and is refused if it cannot be. A download goes ahead without waiting for
/// its event, since a store that fails must not cost a run its results.
namespace sandmoat::host {

/// The most that the workspace can hold.
std::uint64_t disk_limit(const ReadableSandbox& sandbox);

/// Each entry's `path` is its name.
Page<tree::Entry> list_folder(const ReadableSandbox& sandbox, const std::string& path, const PageRequest& page);

/// What a download reads from: a sandbox, or the artifacts that were kept when its run ended.
struct RunFiles {
  /// Gives what has that path, and then the entries beneath it.
  std::function<std::unique_ptr<tree::Source>(const std::string& path, bool follow, const std::stop_token& stop)> open;
  std::function<void(const WorkEvent& event)> record;
};

/// Throws `run_ended` if the sandbox is being removed. While the result exists, that waits.
RunFiles files_in(const ReadableSandbox& sandbox);

struct Download {
  std::unique_ptr<Reader> contents;  ///< It blocks for as long as the guest takes to read.
  std::uint64_t size = 0;
};
Download read_file_in(const RunFiles& files, const std::string& path, const std::stop_token& stop);

struct TreeRequest {
  std::string path;
  /// What the entries call `path` itself. If it is empty, they are what that folder holds.
  std::string name;
  /// A link could point an unpacker anywhere, so it stays behind with devices and pipes, and an event says so. With
  /// `all`, the caller gets the links, and a marker for each of the rest.
  bool all = false;
  bool follow = false;  ///< If `path` itself is a link, send what it leads to.
};
std::unique_ptr<tree::Source> read_tree(const RunFiles& files, const TreeRequest& request, const std::stop_token& stop);
/// What the folder `out` holds, which is nothing if the run has deleted it.
std::unique_ptr<tree::Source> read_artifacts(const RunFiles& files, bool all, const std::stop_token& stop);

/// Writes one file as `cat >PATH` does, or makes a folder. `contents` may be null.
Task<> write_entry(WorkingSandbox sandbox, tree::Entry entry, Body* contents);
/// Reads `entries` on the thread that awaits it. With `follow`, each is written as by `write_entry`. Otherwise it
/// replaces what has its name, and no link beneath `folder` is followed.
Task<> write_tree(WorkingSandbox sandbox, std::string folder, tree::Source* entries, bool follow);
void delete_path(const WorkingSandbox& sandbox, const std::string& path);

}  // namespace sandmoat::host
