#include "cli/copy/selection.hpp"

#include <fnmatch.h>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/text.hpp>

#include "cli/text.hpp"
#include "protocol/tree/entry.hpp"

namespace sandmoat::cli {
namespace {

// docs/reference/cli.md shows these lists.
constexpr std::array secret_files{"*.env",  ".env.*", ".env-*",   ".env~",      ".envrc",
                                  ".netrc", ".npmrc", ".pypirc",  ".pgpass",    ".git-credentials",
                                  "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "*.key",
                                  "*.p12",  "*.pfx"};
constexpr std::array sample_files{".env.example", ".env.sample", ".env.template"};
constexpr std::array secret_folders{".ssh", ".aws", ".kube", ".gnupg"};
constexpr std::array cache_names{"__pycache__", "*.pyc",        ".pytest_cache", ".mypy_cache", ".ruff_cache",
                                 ".hypothesis", ".eslintcache", ".coverage",     ".gradle"};
constexpr std::array dependencies_names{"node_modules", ".venv", "site-packages", "*.egg-info",
                                        ".eggs",        ".tox",  ".nox"};

bool is_among(const std::string& name, std::span<const char* const> globs) {
  return std::ranges::any_of(globs, [&](const char* glob) { return ::fnmatch(glob, name.c_str(), 0) == 0; });
}

std::vector<std::string> read_globs(const std::string& flag, const std::vector<std::string>& given) {
  std::vector<std::string> globs;
  for (std::string glob : given) {
    glob.erase(glob.find_last_not_of('/') + 1);
    if (glob.empty()) throw Error(code::invalid, "`" + flag + "` needs a name or a glob");
    if (glob.starts_with("./")) glob.erase(0, 1);
    // A star also matches slashes, so `**/` means the same, except that it may stand for no folder at all.
    if (const std::size_t stars = glob.find("**/"); stars != std::string::npos) {
      globs.push_back(std::string(glob).erase(stars, 3));
    }
    globs.push_back(std::move(glob));
  }
  return globs;
}

// The folder is compared as plain text, so that no star can match one of the folders above an input.
void add_globs_beneath(const std::string& folder, const std::vector<std::string>& globs, std::vector<std::string>& to) {
  for (std::string_view glob : globs) {
    if (glob.starts_with('/')) glob.remove_prefix(1);
    if (glob.starts_with(folder)) to.emplace_back(glob.substr(folder.size() - 1));
  }
}

bool glob_matches(const std::string& glob, const std::string& path, const std::string& input) {
  const std::string in_input = tree::beneath(path, input);
  if (glob.find('/') == std::string::npos) {
    return std::ranges::any_of(tree::split(in_input),
                               [&](const std::string& name) { return is_among(name, std::array{glob.c_str()}); });
  }
  const char* unanchored = glob.c_str() + (glob.starts_with('/') ? 1 : 0);
  return ::fnmatch(unanchored, in_input.c_str(), FNM_LEADING_DIR) == 0 ||
         ::fnmatch(unanchored, path.c_str(), FNM_LEADING_DIR) == 0;
}

}  // namespace

Selection::Selection(const SelectionOptions& options)
    : excluded_(read_globs("--exclude", options.exclude)), included_(read_globs("--include", options.include)) {}

Selection Selection::for_source(const std::filesystem::path& source) const {
  namespace fs = std::filesystem;
  Selection adapted = *this;
  for (const fs::path& spelling : {source, fs::absolute(source), fs::canonical(source)}) {
    const std::string start = (spelling / "").lexically_normal().relative_path();
    if (!start.ends_with('/')) continue;
    add_globs_beneath(start, excluded_, adapted.excluded_);
    add_globs_beneath(start, included_, adapted.included_);
  }
  return adapted;
}

bool Selection::excludes(const std::string& path, const std::string& input) const {
  return path != input &&
         std::ranges::any_of(excluded_, [&](const std::string& glob) { return glob_matches(glob, path, input); });
}

bool Selection::includes(const std::string& path, const std::string& input) const {
  return path == input ||
         std::ranges::any_of(included_, [&](const std::string& glob) { return glob_matches(glob, path, input); });
}

bool looks_secret(const std::string& path, const std::filesystem::path& local) {
  const std::string lowered = lower("/" + path);
  const std::string name = tree::name_of(lowered);
  const auto lies_in = [&](const std::string& folder) { return lowered.find("/" + folder + "/") != std::string::npos; };
  if (std::ranges::any_of(secret_folders, lies_in) || lowered.ends_with("/.docker/config.json")) return true;
  // Most of these hold only certificates, which programs need.
  if (name.ends_with(".pem"))
    return read_file(local, MiB).value_or("PRIVATE KEY").find("PRIVATE KEY") != std::string::npos;
  return is_among(name, secret_files) && !is_among(name, sample_files);
}

bool is_cache_name(const std::string& name) { return is_among(name, cache_names); }
bool is_dependencies_name(const std::string& name) { return is_among(name, dependencies_names); }
bool is_generated_marker(const std::string& name) { return name == "pyvenv.cfg" || name == "CACHEDIR.TAG"; }

}  // namespace sandmoat::cli
