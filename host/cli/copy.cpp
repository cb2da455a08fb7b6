#include "host/cli/copy.hpp"

#include <filesystem>
#include <set>

#include <sandmoat/streams.hpp>

#include "guest/tree/walker.hpp"
#include "guest/tree/writer.hpp"
#include "host/cli/attach.hpp"
#include "host/config/install.hpp"
#include "host/input/text.hpp"
#include "host/modules/tar.hpp"

namespace sandmoat::host::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view workspace = "/workspace";

void require_going(const std::stop_token& stop) {
  if (stop.stop_requested()) throw Error(code::unavailable, "interrupted");
}

// The last name as it was written, so that a link keeps its own; for "." and "..", that of the folder.
std::string own_name(const std::string& source) {
  const fs::path path = fs::absolute(source).lexically_normal();
  return (path.has_filename() ? path : path.parent_path()).filename();
}

// The entries of an input. What cannot be read is an error, since the run would otherwise work on less than it was
// given.
class Sending : public tree::Source {
 public:
  Sending(const Input& input, Progress& progress, std::stop_token stop)
      : input_(input), walker_(walk_input(input)), progress_(progress), stop_(std::move(stop)) {}

  std::optional<tree::Entry> next() override {
    while (auto entry = walker_->next()) {
      require_going(stop_);
      progress_.add(0, entry->kind == tree::Kind::file ? 1 : 0);
      if (entry->kind != tree::Kind::other) return entry;
      const std::string local =
          fs::path(input_.source + "/" + entry->path.substr(input_.destination.size())).lexically_normal();
      if (entry->target != tree::special_file) {
        throw Error(code::invalid, "cannot copy " + local + ": " + entry->target);
      }
      say("not copied: " + local + " is " + entry->target);
    }
    return std::nullopt;
  }

  std::size_t read(std::span<char> buffer) override {
    require_going(stop_);
    const std::size_t size = walker_->read(buffer);
    progress_.add(size, 0);
    return size;
  }

 private:
  const Input& input_;
  std::unique_ptr<tree::Source> walker_;
  Progress& progress_;
  std::stop_token stop_;
};

// The folder of the workspace that the paths in a route's tar start from.
std::string origin_of(const std::string& route) {
  if (route == "/artifacts") return "out";
  const std::string folder = percent_decode(route.substr(0, route.rfind('/') + 1));
  return tree::normalize(folder.substr(std::string_view("/archive/").size()));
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
  const std::string route = "/archive/" + percent_encode(path, true);
  if (path.empty() || means_contents(from.path)) {
    download(client, from.run, path.empty() ? route : route + "/", open_local_folder(to), {}, stop);
  } else if (to.ends_with('/') || fs::is_directory(to)) {
    download(client, from.run, route, open_local_folder(to), {}, stop);
  } else {
    const auto rename = [&](tree::Entry& entry) {
      entry.path.replace(0, entry.path.find('/'), fs::path(to).filename());
      return true;
    };
    download(client, from.run, route, open_local_folder(fs::absolute(to).parent_path()), {rename}, stop);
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

Input plan_input(const std::string& source, const std::string& destination, bool inside_it) {
  checked(::access(source.c_str(), R_OK), source.empty() ? "''" : source);
  const bool folder = fs::is_directory(source);
  if (!folder && !fs::is_regular_file(source)) {
    throw Error(code::invalid, source + " is " + tree::special_file + "; save it to a file, or pass it on stdin");
  }
  const std::string path = in_workspace(destination);
  return {source, inside_it || (!folder && path.empty()) ? tree::join(path, own_name(source)) : path};
}

std::unique_ptr<tree::Source> walk_input(const Input& input) {
  const fs::path real = fs::canonical(input.source);
  tree::Place start{Fd(checked(::open(real.parent_path().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC), input.source)),
                    real.has_filename() ? real.filename() : "."};
  return std::make_unique<tree::Walker>(std::move(start), input.destination);
}

Fd open_local_folder(const std::string& path) {
  const std::string what = "cannot write to " + (path.empty() ? "''" : path);
  std::error_code error;
  fs::create_directories(path, error);
  if (error) throw file_error(what, error.value());
  checked(::access(path.c_str(), W_OK | X_OK), what);
  return Fd(checked(::open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC), what));
}

std::size_t download(const Client& client, const std::string& run, const std::string& route, const Fd& folder,
                     const Choice& choice, const std::stop_token& stop) {
  std::vector<std::string> skipped;
  std::size_t unreadable = 0;
  std::vector<std::string> failures;
  const auto transfer = [&] {
    skipped.clear();
    unreadable = 0;
    failures.clear();
    Progress progress("copying out");
    const HttpResponse response =
        client.send({.method = "GET", .target = run_path(run) + route + "?all=true", .stop = stop});
    const auto entries = load_module<TarModule>().unpack(*response.body, UINT64_MAX);
    while (auto entry = entries->next()) {
      if (entry->kind != tree::Kind::file && entry->kind != tree::Kind::folder) {
        const std::string reason = entry->kind == tree::Kind::other ? entry->target : "a link";
        const bool asked_for =
            !route.ends_with('/') && route != "/artifacts" && entry->path.find('/') == std::string::npos;
        if (asked_for || (entry->kind == tree::Kind::other && reason != tree::special_file)) ++unreadable;
        skipped.push_back(quote(tree::join(origin_of(route), entry->path)) + ": " + printable(reason));
        continue;
      }
      if (choice.take && !choice.take(*entry)) continue;
      progress.add(0, entry->kind == tree::Kind::file ? 1 : 0);
      tree::Writer writer(Fd(checked(::fcntl(folder.get(), F_DUPFD_CLOEXEC, 0), "dup")));
      bool sound = true;
      const auto write = [&](const auto& step) {
        try {
          if (sound) step();
        } catch (const Error& error) {
          sound = false;
          failures.push_back(printable(error.what()));
        }
      };
      write([&] { writer.begin(*entry); });
      for_each_piece(*entries, [&](std::string_view piece) {
        progress.add(piece.size(), 0);
        write([&] { writer.write(piece); });
      });
      write([&] { writer.finish(); });
    }
  };
  client.retry(transfer, stop);
  if (!choice.quiet || unreadable > 0) {
    for (std::size_t i = 0; i < std::min<std::size_t>(skipped.size(), 20); ++i) say("not copied: " + skipped[i]);
    if (skipped.size() > 20) say("not copied: " + std::to_string(skipped.size() - 20) + " more");
  }
  const std::size_t lost = failures.size() + unreadable;
  if (lost == 0) return skipped.size();
  failures.resize(std::min<std::size_t>(failures.size(), 10));
  failures.insert(failures.begin(), std::to_string(lost) + " of the files could not be saved");
  throw Error(code::conflict, join(failures, "\n  "));
}

std::vector<Input> read_inputs(const Options& options) {
  std::vector<Input> inputs;
  std::set<std::string> taken;
  for (const std::string& text : options.list("--in")) {
    // A name may hold a colon itself.
    const std::size_t colon = ::access(text.c_str(), F_OK) == 0 ? std::string::npos : text.rfind(':');
    const std::string destination = colon == std::string::npos ? "" : text.substr(colon + 1);
    try {
      const bool inside_it = destination.empty() || (destination.ends_with('/') && destination != "./");
      const Input& input = inputs.emplace_back(plan_input(text.substr(0, colon), destination, inside_it));
      if (!input.destination.empty() && !taken.insert(input.destination).second) {
        throw Error(code::invalid, "two inputs would become " + quote(input.destination) + "; name one with PATH:DEST");
      }
    } catch (const Error& error) {
      throw Error(error.code(), std::string("`--in`: ") + error.what());
    }
  }
  return inputs;
}

void copy_in(const Client& client, const std::string& run, const Input& input, const std::stop_token& stop) {
  const auto transfer = [&] {
    Progress progress("copying in " + input.source);
    const auto archive = load_module<TarModule>().pack(std::make_unique<Sending>(input, progress, stop));
    static_cast<void>(client.send(
        {"PUT", run_path(run) + "/archive/", {{"content-type", "application/x-tar"}}, archive.get(), stop}));
  };
  client.retry(transfer, stop);
}

Fd open_output(const Options& options) {
  const auto path = options.value("--out");
  return path ? open_local_folder(*path) : Fd();
}

void copy_artifacts(const Client& client, const std::string& run, const Fd& folder, const std::stop_token& stop) {
  download(client, run, "/artifacts", folder, {}, stop);
}

int cp_command(const Options& options) {
  const auto from = as_run_path(options.words.at(0));
  const auto to = as_run_path(options.words.at(1));
  if (from.has_value() == to.has_value()) throw Error(code::invalid, "exactly one of the two paths must be RUN:PATH");
  const Interruption interruption;
  const Client client(options, Reach::server);
  try {
    if (from) copy_from_run(client, *from, options.words[1], interruption.token());
    if (to) {
      const std::string& source = options.words[0];
      const bool inside_it = !means_contents(source) && (to->path.ends_with('/') || is_folder_in_run(client, *to));
      copy_in(client, to->run, plan_input(source, to->path, inside_it), interruption.token());
    }
  } catch (const Error&) {
    if (!interruption.status()) throw;
  }
  return interruption.status().value_or(0);
}

}  // namespace sandmoat::host::cli
