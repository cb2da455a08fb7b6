#include "host/cli/changes.hpp"

#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <filesystem>
#include <fstream>

#include <sandmoat/streams.hpp>

#include "guest/tree/writer.hpp"
#include "host/cli/terminal.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_listed = 20;

// No `.git` is compared, so none that a sandbox made is ever read by the git out here.
bool is_compared(const tree::Entry& entry) {
  const auto names = tree::split(entry.path);
  return (entry.kind == tree::Kind::file || entry.kind == tree::Kind::folder) && !entry.path.empty() &&
         std::ranges::none_of(names, [](const std::string& name) { return lower(name) == ".git"; });
}

void write_entry(tree::Writer& writer, const tree::Entry& entry, Reader& contents) {
  writer.begin(entry);
  if (entry.kind == tree::Kind::file) for_each_piece(contents, [&](std::string_view piece) { writer.write(piece); });
  writer.finish();
}

}  // namespace

Changes::Changes(const Options& options, std::vector<Input> inputs, const std::stop_token& stop)
    : inputs_(std::move(inputs)) {
  const auto patch = options.value("--patch");
  const auto folder = options.value("--changes");
  if (!patch && !folder) return;
  if (inputs_.empty()) {
    throw Error(code::invalid, "`--patch` and `--changes` are about what `--in` gives, so they need it");
  }
  if (folder) {
    for (const Input& input : inputs_) {
      const fs::path written = fs::path(*folder) / place_of(input);
      if (std::error_code absent; fs::equivalent(written, input.source, absent)) {
        throw Error(code::invalid,
                    "`--changes` would write over " + input.source + "; name another folder, or use `--patch`");
      }
    }
    folder_ = open_local_folder(*folder);
  }
  // An earlier patch stays until there is a new one.
  if (patch) {
    patch_.reset(checked(::open(patch->c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666), "cannot write to " + *patch));
  }
  std::string scratch = fs::temp_directory_path() / "sandmoat-changes-XXXXXX";
  if (::mkdtemp(scratch.data()) == nullptr) checked(-1, scratch);
  scratch_ = fs::absolute(scratch);
  try {
    snapshot(stop);
  } catch (const std::exception&) {
    fs::remove_all(scratch_);
    throw;
  }
}

Changes::~Changes() {
  std::error_code ignored;
  if (!scratch_.empty()) fs::remove_all(scratch_, ignored);
}

// A lone folder is the root, so that the patch applies within it.
std::string Changes::place_of(const Input& input) const {
  return inputs_.size() == 1 && fs::is_directory(input.source) ? "" : input.destination;
}

// It gets none of the user's configuration, so nothing in a tree can name a program for it to run.
std::string Changes::git(std::vector<std::string> arguments, int output) const {
  arguments.insert(arguments.begin(),
                   {"git", "-C", scratch_ + "/tree", "-c", "core.compression=0", "-c", "core.protectNTFS=false"});
  std::vector<std::string> env{"PATH=" + variable("PATH"),     "GIT_LITERAL_PATHSPECS=1",
                               "GIT_CONFIG_NOSYSTEM=1",        "GIT_CONFIG_GLOBAL=/dev/null",
                               "GIT_DIR=" + scratch_ + "/git", "GIT_WORK_TREE=" + scratch_ + "/tree"};
  const std::string out = scratch_ + "/out";
  const std::string err = scratch_ + "/err";
  posix_spawn_file_actions_t actions{};
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ::posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, out.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600);
  ::posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, err.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600);
  if (output >= 0) ::posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  ::posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  pid_t pid = 0;
  const int failure = ::posix_spawnp(&pid, "git", &actions, nullptr, as_argv(arguments).data(), as_argv(env).data());
  ::posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) throw file_error("`--patch` and `--changes` need git", failure);
  int status = 0;
  while (::waitpid(pid, &status, 0) < 0 && errno == EINTR) {
  }
  if (status != 0) {
    throw Error(code::conflict, "git could not compare the files: " + read_file(err, 1 * KiB).value_or(""));
  }
  return read_file(out, 1 * GiB).value_or("");
}

void Changes::snapshot(const std::stop_token& stop) {
  Progress progress("noting the files as they are");
  tree::Writer writer(open_local_folder(scratch_ + "/tree"));
  for (const Input& input : inputs_) {
    const auto entries = walk_input({input.source, place_of(input)});
    while (const auto entry = entries->next()) {
      if (stop.stop_requested()) throw Error(code::unavailable, "interrupted");
      had_out_ = had_out_ || entry->path == "out";
      if (entry->kind != tree::Kind::file && entry->kind != tree::Kind::folder) links_.insert(entry->path);
      if (is_compared(*entry)) write_entry(writer, *entry, *entries);
    }
  }
  static_cast<void>(git({"init", "--quiet", "--template="}));
  // These win over a tree's own attributes, which could otherwise change bytes or hide a change as binary.
  fs::create_directory(scratch_ + "/git/info");
  std::ofstream(scratch_ + "/git/info/attributes") << "* -text -ident -filter !working-tree-encoding !diff\n";
  static_cast<void>(git({"add", "--all", "--force"}));
  baseline_ = trim(git({"write-tree"}));
  // Without the index's sizes and times, which a sandbox can copy, git has to read every file again.
  fs::remove(scratch_ + "/git/index");
  static_cast<void>(git({"read-tree", baseline_}));
  fs::remove_all(scratch_ + "/tree");
}

// Returns how many links and devices stayed in the sandbox.
std::size_t Changes::fetch(const Client& client, const std::string& run, const Input& input,
                           const std::stop_token& stop) const {
  const bool folder = fs::is_directory(input.source);
  const std::string place = place_of(input);
  const auto choose = [&](tree::Entry& entry) {
    const bool artifact =
        input.destination.empty() && !had_out_ && (entry.path == "out" || entry.path.starts_with("out/"));
    entry.path = folder ? tree::join(place, entry.path)
                        : place + entry.path.substr(std::min(entry.path.find('/'), entry.path.size()));
    // A patch that put a file in a link's place would not apply at all.
    if (links_.contains(entry.path)) say("left out of the changes: " + quote(entry.path) + " was a link");
    for (fs::path path = entry.path; !path.empty(); path = path.parent_path()) {
      if (links_.contains(path)) return false;
    }
    return !artifact && is_compared(entry);
  };
  const std::string route =
      "/archive/" + percent_encode(input.destination, true) + (folder && !input.destination.empty() ? "/" : "");
  try {
    return download(client, run, route, open_local_folder(scratch_ + "/tree"), {choose, true}, stop);
  } catch (const Error& error) {
    if (error.code() != code::not_found) throw;
    return 0;  // The run deleted it.
  }
}

// A letter and a path for each file.
std::vector<std::string> Changes::changed(const char* filter) const {
  auto listing = split(git({"diff", "--cached", "--name-status", "--no-renames", filter, "-z", baseline_}), '\0');
  listing.pop_back();
  return listing;
}

// What did not come out of the sandbox looks deleted. It is so only if the sandbox says that there is no such file.
void Changes::keep_what_is_not_gone(const Client& client, const std::string& run) const {
  const std::vector<std::string> deleted = changed("--diff-filter=D");
  std::string kept;
  for (std::size_t i = 1; i < deleted.size(); i += 2) {
    const std::string& path = deleted[i];
    std::error_code replaced;
    if (fs::exists(fs::status(scratch_ + "/tree/" + path, replaced)) || replaced == std::errc::not_a_directory) {
      continue;
    }
    const std::string inside =
        tree::join(place_of(inputs_.front()).empty() && inputs_.size() == 1 ? inputs_.front().destination : "", path);
    try {
      static_cast<void>(
          client.send({.method = "GET", .target = run_path(run) + "/files/" + percent_encode(inside, true)}));
    } catch (const Error& error) {
      if (error.code() == code::not_found) continue;
    }
    if (kept.empty()) {
      say("left out of the changes: " + quote(path) + ", and any other file that is now a link or cannot be read");
    }
    kept.append(path).append(1, '\0');
  }
  if (kept.empty()) return;
  std::ofstream(scratch_ + "/kept") << kept;
  static_cast<void>(
      git({"reset", "--quiet", "--pathspec-from-file=" + scratch_ + "/kept", "--pathspec-file-nul", baseline_}));
}

void Changes::collect(const Client& client, const std::string& run, const std::stop_token& stop) {
  std::size_t left_behind = 0;
  std::exception_ptr loss;
  for (const Input& input : inputs_) {
    try {
      left_behind += fetch(client, run, input, stop);
    } catch (const Error& error) {
      if (error.code() != code::conflict) throw;
      loss = std::current_exception();  // Some files could not be read, which must not cost the others.
    }
  }
  static_cast<void>(git({"add", "--all"}));
  if (loss || left_behind > 0) keep_what_is_not_gone(client, run);
  if (patch_) {
    if (struct stat file{}; ::fstat(patch_.get(), &file) == 0 && S_ISREG(file.st_mode)) {
      checked(::ftruncate(patch_.get(), 0), "the patch");
    }
    static_cast<void>(git({"diff", "--cached", "--binary", "--no-renames", baseline_}, patch_.get()));
  }
  const std::vector<std::string> listing = changed("--diff-filter=ADMT");
  if (folder_) save_files(listing);
  std::string lines;
  for (std::size_t i = 0; i < std::min(listing.size(), 2 * max_listed); i += 2) {
    lines += "\n  " + listing[i] + " " + printable(listing[i + 1]);
  }
  const std::size_t count = listing.size() / 2;
  say(std::to_string(count) + (count == 1 ? " file has" : " files have") + " changed" + lines +
      (count > max_listed ? "\n  ..." : ""));
  if (loss) std::rethrow_exception(loss);
}

void Changes::save_files(const std::vector<std::string>& listing) const {
  tree::Writer writer(Fd(checked(::fcntl(folder_.get(), F_DUPFD_CLOEXEC, 0), "dup")));
  for (std::size_t i = 0; i < listing.size(); i += 2) {
    if (listing[i] == "D") continue;
    const auto file = walk_input({scratch_ + "/tree/" + listing[i + 1], listing[i + 1]});
    if (const auto entry = file->next()) write_entry(writer, *entry, *file);
  }
}

}  // namespace sandmoat::host::cli
