#pragma once

#include <array>
#include <string>
#include <string_view>
#include <utility>

#include <sandmoat/sandbox_tree.hpp>

namespace sandmoat::local {

/// The files that every sandbox has in /etc, whatever the machine or the image has there, each with its text.
inline constexpr std::array<std::pair<const char*, std::string_view>, 5> own_etc_files{{
    {"/etc/passwd",
     "root:x:0:0:root:/root:/bin/sh\nagent:x:1000:1000:agent:/home/agent:/bin/sh\n"
     "nobody:x:65534:65534:nobody:/:/usr/sbin/nologin\n"},
    {"/etc/group", "root:x:0:\nagent:x:1000:\nnogroup:x:65534:\n"},
    {"/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"},
    {"/etc/resolv.conf", "nameserver 127.0.0.53\n"},
    {login_script_path, login_script},
}};

/// This one differs for each sandbox, so the holder writes it.
inline constexpr const char* hosts_file = "/etc/hosts";

/// Makes those files and /etc/mtab beneath the folder `root`.
void make_own_etc(const std::string& root);

}  // namespace sandmoat::local
