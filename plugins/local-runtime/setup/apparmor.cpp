// Ubuntu, from 24.04, lets a program use a user namespace only if it has an AppArmor profile that says so.
#include <sandmoat/spawn.hpp>

#include "../text.hpp"
#include "step.hpp"

namespace sandmoat::local::setup {
namespace {

bool is_plain(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '-' || c == '_' || c == '.'; }

// AppArmor's custom is to name a profile's file after its program, as in usr.bin.man.
std::string profile_name(const std::string& program) {
  std::string name;
  for (const char c : program.substr(1)) name += c == '/' ? '.' : is_plain(c) ? c : '_';
  return name.starts_with('.') ? "_" + name : name;  // A hidden file would not be loaded at the next boot.
}

// A path in a profile is a pattern, so every byte that could have a meaning there is written as an escape.
std::string as_pattern(const std::string& path) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string pattern;
  for (const char c : path) {
    const auto byte = static_cast<unsigned char>(c);
    pattern += c == '/' || is_plain(c) ? std::string(1, c) : std::string("\\x") + digits[byte / 16] + digits[byte % 16];
  }
  return pattern;
}

void load_profile(const std::string& parser, const std::string& path, const std::string& profile) {
  write_public_file(path, profile, O_TRUNC);
  const Finished loading = run_to_end({parser, "--replace", path});
  if (loading.status == 0) return;
  ::unlink(path.c_str());  // Otherwise the next call would take this step for done.
  throw Error(code::unavailable, "apparmor_parser failed: " + loading.output);
}

}  // namespace

void plan_apparmor(const std::string& helper_dir, Steps& steps) {
  // A container sees its machine's restriction, but has no parser, and could not load a profile if it had.
  const std::string parser = system_program("apparmor_parser");
  if (parser.empty() || !apparmor_restricts_namespaces()) return;
  const std::string holder = helper_dir + "/sandmoat-holder";
  const std::string name = profile_name(holder);
  const std::string path = "/etc/apparmor.d/" + name;
  const std::string profile =
      "# Written by `sandmoat setup`. It lets this program make the user namespaces of a sandbox.\n"
      "abi <abi/4.0>,\n"
      "include <tunables/global>\n\n"
      "profile " +
      name + " \"" + as_pattern(holder) +
      "\" flags=(unconfined) {\n"
      "  userns,\n\n"
      "  include if exists <local/sandmoat-holder>\n"
      "}\n";
  if (contents(path) == profile) return;
  steps.push_back({"let " + holder + " make user namespaces, with the AppArmor profile " + path,
                   [parser, path, profile] { load_profile(parser, path, profile); }});
}

}  // namespace sandmoat::local::setup
