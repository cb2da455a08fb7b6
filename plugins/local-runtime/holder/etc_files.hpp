#pragma once

#include <string>

#include <sandmoat/sandbox_tree.hpp>

namespace sandmoat::local {

/// Unlike `own_etc_files`, this one differs for each sandbox, so the holder writes it.
inline constexpr const char* hosts_file = "/etc/hosts";

/// Makes `own_etc_files` and /etc/mtab beneath the folder `root`.
void make_own_etc(const std::string& root);

}  // namespace sandmoat::local
