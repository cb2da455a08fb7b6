#include "cli/copy.hpp"

#include <filesystem>
#include <set>

#include <sandmoat/streams.hpp>

#include "cli/attach.hpp"
#include "cli/copy/report.hpp"
#include "host/archive/tar.hpp"
#include "host/input/text.hpp"
#include "host/install/install.hpp"

namespace sandmoat::host::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view workspace = "/workspace";

// The last name as it was written, so that a link keeps its own; for "." and "..", that of the folder.
std::string own_name(const std::string& source) {
  const fs::path path = fs::absolute(source).lexically_normal();
  return (path.has_filename() ? path : path.parent_path()).filename();
}

// The entries of an input. What cannot be read is an error, since the run would otherwise work on less than it was
// given.
class Sending : public tree::Source {
 public:
  Sending(const Input& input, tree::Source& entries, std::vector<std::string>& skipped, std::stop_token stop)
      : input_(input), entries_(entries), skipped_(skipped), stop_(std::move(stop)) {}

  std::optional<tree::Entry> next() override {
    while (auto entry = entries_.next()) {
      require_going(stop_);
      progress_.add(0, entry->kind == tree::Kind::file ? 1 : 0);
      if (entry->kind != tree::Kind::other) return entry;
      const std::string local =
          fs::path(input_.source + "/" + entry->path.substr(input_.destination.size())).lexically_normal();
      if (tree::is_unreadable(*entry)) {
        throw Error(code::invalid,
                    "cannot copy " + printable(local) + ": " + entry->target + "; --exclude leaves it out");
      }
      skipped_.push_back(printable(local) + " is " + entry->target);
    }
    return std::nullopt;
  }

  std::size_t read(std::span<char> buffer) override {
    require_going(stop_);
    const std::size_t size = entries_.read(buffer);
    progress_.add(size, 0);
    return size;
  }

 private:
  const Input& input_;
  tree::Source& entries_;
  std::vector<std::string>& skipped_;
  Progress progress_{"copying in " + input_.source};
  std::stop_token stop_;
};

// Passes on what is read, and counts it.
class Counted : public Reader {
 public:
  Counted(Reader& source, Progress& progress) : source_(source), progress_(progress) {}

  std::size_t read(std::span<char> buffer) override {
    const std::size_t size = source_.read(buffer);
    progress_.add(size, 0);
    return size;
  }

 private:
  Reader& source_;
  Progress& progress_;
};

// Unpacks the tar at `route` beneath `folder`. It holds what is in the workspace's folder `path`, or, if there is a
// `name` to give it, that file or folder itself.
void download(const Client& client, const std::string& run, const std::string& route, const std::string& path,
              const Fd& folder, const std::string& name, const std::stop_token& stop) {
  fetch_tree(client, run, route, stop, [&](tree::Source& entries) {
    LocalFolder saved(folder);
    {
      Progress progress("copying out");
      Counted contents(entries, progress);
      while (auto entry = entries.next()) {
        const std::string inner = name.empty() ? entry->path : tree::beneath(entry->path, tree::name_of(path));
        if (inner.empty() && entry->kind == tree::Kind::link) {
          throw Error(code::conflict, quote(path) + " cannot be copied: a link");
        }
        entry->path = tree::join(name, inner);
        progress.add(0, entry->kind == tree::Kind::file ? 1 : 0);
        saved.add(*entry, contents, tree::join(path, inner));
      }
    }
    saved.finish();
  });
}

struct RunPath {
  std::string run;
  std::string path;
};

std::optional<RunPath> as_run_path(const std::string& text) {
  const std::size_t colon = text.find(':');
  if (colon == std::string::npos || !is_dns_label(text.substr(0, colon)) || ::access(text.c_str(), F_OK) == 0) {
    return std::nullopt;
  }
  return RunPath{text.substr(0, colon), text.substr(colon + 1)};
}

bool is_folder_in_run(const Client& client, const RunPath& place) {
  const std::string path = in_workspace(place.path);
  try {
    return path.empty() ||
           !client.call("GET", run_path(place.run) + "/files/" + percent_encode(path, true) + "/?limit=1").is_null();
  } catch (const Error& error) {
    if (error.code() != code::not_found && error.code() != code::conflict) throw;
    return false;
  }
}

void copy_from_run(const Client& client, const RunPath& from, const std::string& to, const std::stop_token& stop) {
  const std::string path = in_workspace(from.path);
  const bool contents = path.empty() || means_contents(from.path);
  const std::string route = archive_route(path, contents);
  if (contents || to.ends_with('/') || fs::is_directory(to)) {
    download(client, from.run, route, path, open_local_folder(to), contents ? "" : tree::name_of(path), stop);
  } else {
    download(client, from.run, route, path, open_local_folder(fs::absolute(to).parent_path()), fs::path(to).filename(),
             stop);
  }
}

}  // namespace

std::string in_workspace(const std::string& path) {
  if (path == workspace || path.starts_with(std::string(workspace) + "/")) {
    return tree::normalize("." + path.substr(workspace.size()));
  }
  if (path.starts_with('/')) throw Error(code::invalid, quote(path) + " is not within /workspace");
  return tree::normalize(path);
}

bool means_contents(const std::string& path) { return path == "." || path.ends_with("/."); }

Input plan_input(const std::string& source, const std::string& destination, bool inside_it,
                 const Selection& selection) {
  checked(::access(source.c_str(), R_OK), source.empty() ? "''" : source);
  const bool folder = fs::is_directory(source);
  if (!folder && !fs::is_regular_file(source)) {
    throw Error(code::invalid, source + " is " + tree::special_file + "; save it to a file, or pass it on stdin");
  }
  const std::string path = in_workspace(destination);
  return {source, inside_it || (!folder && path.empty()) ? tree::join(path, own_name(source)) : path,
          selection.for_source(source)};
}

std::string archive_route(const std::string& path, bool contents) {
  return "/archive/" + percent_encode(path, true) + (contents && !path.empty() ? "/" : "");
}

void fetch_tree(const Client& client, const std::string& run, const std::string& route, const std::stop_token& stop,
                const TakeTree& take) {
  const auto transfer = [&] {
    const HttpResponse response =
        client.send_once({.method = "GET", .target = run_path(run) + route + "?all=true", .stop = stop});
    take(*load_module<TarModule>().unpack(*response.body, UINT64_MAX));
  };
  client.retry(transfer, stop);
}

void fetch_tree_if_there(const Client& client, const std::string& run, const std::string& route,
                         const std::stop_token& stop, const TakeTree& take) {
  try {
    fetch_tree(client, run, route, stop, take);
  } catch (const ServerError& error) {
    if (error.code() != code::not_found) throw;
    client.call("GET", run_path(run), {}, stop);  // This throws if it is the run that is missing.
  }
}

std::vector<Input> read_inputs(const Options& options) {
  std::vector<Input> inputs;
  std::set<std::string> taken;
  const Selection selection(options);
  for (const std::string& text : options.list("--in")) {
    // A name may hold a colon itself.
    const std::size_t colon = ::access(text.c_str(), F_OK) == 0 ? std::string::npos : text.rfind(':');
    const std::string destination = colon == std::string::npos ? "" : text.substr(colon + 1);
    try {
      const bool inside_it = destination.empty() || (destination.ends_with('/') && destination != "./");
      const Input& input = inputs.emplace_back(plan_input(text.substr(0, colon), destination, inside_it, selection));
      if (!input.destination.empty() && !taken.insert(input.destination).second) {
        throw Error(code::invalid, "two inputs would become " + quote(input.destination) + "; name one with PATH:DEST");
      }
    } catch (const Error& error) {
      throw Error(error.code(), std::string("`--in`: ") + error.what());
    }
  }
  return inputs;
}

bool fills_out(const std::vector<Input>& inputs) {
  return std::ranges::any_of(inputs, [](const Input& input) {
    if (!input.destination.empty()) return tree::within(input.destination, "out");
    std::error_code absent;
    return fs::exists(fs::symlink_status(fs::path(input.source) / "out", absent)) &&
           !input.selection.excludes("out", "");
  });
}

Repositories copy_in(const Client& client, const std::string& run, const Input& input, const std::stop_token& stop) {
  Repositories sent;
  const auto transfer = [&] {
    SelectedInput entries(input);
    std::vector<std::string> skipped;
    {
      const auto archive = load_module<TarModule>().pack(std::make_unique<Sending>(input, entries, skipped, stop));
      static_cast<void>(client.send(
          {"PUT", run_path(run) + "/archive/", {{"content-type", "application/x-tar"}}, archive.get(), stop}));
    }
    for (const std::string& line : skipped) say("not copied: " + line);
    entries.report();
    sent = entries.repositories();
  };
  client.retry(transfer, stop);
  return sent;
}

Fd open_output(const Options& options) {
  const auto path = options.value("--out");
  return path ? open_local_folder(*path) : Fd();
}

void copy_artifacts(const Client& client, const std::string& run, const Fd& folder, const std::stop_token& stop) {
  download(client, run, "/artifacts", "out", folder, "", stop);
}

int cp_command(const Options& options) {
  const auto from = as_run_path(options.words.at(0));
  const auto to = as_run_path(options.words.at(1));
  if (from.has_value() == to.has_value()) throw Error(code::invalid, "exactly one of the two paths must be RUN:PATH");
  if (from && (!options.list("--exclude").empty() || !options.list("--include").empty())) {
    throw Error(code::invalid, "`--exclude` and `--include` are for a copy into a run");
  }
  const Interruption interruption;
  const Client client(options, Reach::server);
  try {
    if (from) copy_from_run(client, *from, options.words[1], interruption.token());
    if (to) {
      const std::string& source = options.words[0];
      const bool inside_it = !means_contents(source) && (to->path.ends_with('/') || is_folder_in_run(client, *to));
      copy_in(client, to->run, plan_input(source, to->path, inside_it, Selection(options)), interruption.token());
    }
  } catch (const Error&) {
    if (!interruption.status()) throw;
  }
  return interruption.status().value_or(0);
}

}  // namespace sandmoat::host::cli
