#pragma once

#include <string>
#include <string_view>
#include <vector>

/// A path is names with slashes between them. The root's is empty.
namespace sandmoat::storage {

/// With an S3 prefix and a project before it, a path must fit a key's 1024 bytes.
inline constexpr std::size_t max_path = 800;
inline constexpr std::size_t max_depth = 64;
inline constexpr std::string_view reserved_start = ".sandmoat-";

/// Why no file can have this path, or empty if one can.
std::string fault_in(std::string_view path);

/// Whether `path` is `folder`, or beneath it.
bool is_within(std::string_view path, std::string_view folder);

std::string joined(const std::string& folder, const std::string& name);
std::string parent_of(const std::string& path);
std::string name_of(const std::string& path);
/// The folders that lead to it, outermost first, without the root.
std::vector<std::string> ancestors_of(const std::string& path);

}  // namespace sandmoat::storage
