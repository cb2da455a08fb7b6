#pragma once

#include "cli/changes/comparison.hpp"

namespace sandmoat::cli {

/// The local folder that a patch is meant for, and the work tree that holds it.
struct PatchTarget {
  std::filesystem::path work_tree;
  std::string folder;  ///< From the work tree's top.
};

/// Finds the folder that holds the inputs as the workspace's folder `root` does. Empty if there is none, or if it is
/// in no repository.
std::optional<PatchTarget> find_patch_target(const std::vector<Input>& inputs, const std::string& root);

/// Whether the repository's object ids are of SHA-256.
bool uses_sha256(const PatchTarget& target);

struct Patch {
  std::unique_ptr<Reader> text;     ///< It can be read until git is next run in the scratch folder.
  std::vector<std::string> losses;  ///< The changes that it lacks, each with the reason.
};

/// Writes `changes` for `git apply`. That may rewrite files in the snapshot `versions.before`.
Patch make_patch(const Versions& versions, const std::map<std::string, char>& changes,
                 const std::optional<PatchTarget>& target, const Scratch& scratch);

}  // namespace sandmoat::cli
