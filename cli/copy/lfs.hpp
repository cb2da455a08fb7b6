#pragma once

#include <string_view>

// Git LFS keeps a short pointer in the repository for each large file, and a filter turns one into the other. That
// filter is set up in a user's own configuration, which a sandbox lacks, and its image may have no git-lfs either. So
// the copy of such a repository gets a filter that needs only a shell. It uses the objects that came with the copy.
namespace sandmoat::cli {

inline constexpr std::string_view lfs_pointer_start = "version https://git-lfs.github.com/spec/v1\n";

/// Whether a repository's own configuration names the filter.
inline bool sets_up_lfs(std::string_view config) { return config.find("[filter \"lfs\"]") != std::string_view::npos; }

inline constexpr const char* lfs_filter_name = "sandmoat-lfs-filter";

inline constexpr std::string_view lfs_filter_config = R"ini(
[filter "lfs"]
	clean = sh \"$(git rev-parse --git-common-dir)/sandmoat-lfs-filter\" clean
	smudge = sh \"$(git rev-parse --git-common-dir)/sandmoat-lfs-filter\" smudge
	required = true
)ini";

inline constexpr std::string_view lfs_filter_script =
    R"sh(# Stands in for git-lfs as git's filter. sandmoat added it to this copy.
set -e
lfs=${0%/*}/lfs
version='version https://git-lfs.github.com/spec/v1'
given=$lfs/given-$$
trap 'rm -f "$given"' EXIT
cat >"$given"
size=$(wc -c <"$given")
id=
if [ "$size" -lt 1024 ] && grep -qxF "$version" "$given"; then id=$(sed -n 's/^oid sha256://p' "$given"); fi
folder() { echo "$lfs/objects/$(echo "$id" | sed 's,\(..\)\(..\).*,\1/\2,')"; }
if [ "$1" = clean ] && [ -z "$id" ] && [ "$size" -gt 0 ]; then
  id=$(sha256sum <"$given")
  id=${id%% *}
  [ -f "$(folder)/$id" ] || { mkdir -p "$(folder)" && mv "$given" "$(folder)/$id"; }
  printf '%s\noid sha256:%s\nsize %d\n' "$version" "$id" "$size"
elif [ "$1" = smudge ] && [ -n "$id" ] && [ -f "$(folder)/$id" ]; then
  cat "$(folder)/$id"
else
  cat "$given"
fi
)sh";

}  // namespace sandmoat::cli
