#include "cli/copy.hpp"

#include <filesystem>
#include <set>

#include <sandmoat/streams.hpp>

#include "cli/copy/counting_reader.hpp"
#include "cli/copy/report.hpp"
#include "cli/text.hpp"
#include "host/archive/tar.hpp"
#include "host/install/install.hpp"

namespace sandmoat::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* home_folder = "/home/agent";

// An absolute path starts with an encoded slash, since a proxy may merge two slashes into one.
std::string encoded_path(const std::string& path, bool as_folder) {
  const std::string start = path.starts_with('/') ? "%2F" : "";
  const std::string rest = path.substr(start.empty() ? 0 : 1);
  return start + percent_encode(rest, true) + (as_folder && !rest.empty() ? "/" : "");
}

// The last name as it was written, so that a link keeps its own; for "." and "..", that of the folder.
std::string own_name(const std::string& source) {
  const fs::path path = fs::absolute(source).lexically_normal();
  return (path.has_filename() ? path : path.parent_path()).filename();
}

// The entries of an input. What cannot be read is an error, since the run would otherwise work on less than it was
// given.
class UploadEntries : public tree::Source {
 public:
  UploadEntries(const Input& input, tree::Source& entries, std::vector<std::string>& skipped, std::stop_token stop)
      : input_(input), entries_(entries), skipped_(skipped), stop_(std::move(stop)) {}

  std::optional<tree::Entry> next() override {
    while (auto entry = entries_.next()) {
      throw_if_stopped(stop_);
      progress_.add(0, entry->kind == tree::Kind::file ? 1 : 0);
      if (entry->kind != tree::Kind::other) {
        if (!input_.is_in_workspace()) entry->path.erase(0, 1);  // Such a tar is unpacked at the root.
        return entry;
      }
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
    throw_if_stopped(stop_);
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

// Passes a tar on, and throws if it ends without the two zero blocks that close an archive. A proxy may end a response
// cleanly between two entries, which would otherwise pass for a whole archive with fewer files.
class WholeTar : public Reader {
 public:
  explicit WholeTar(Reader& body) : body_(body) {}

  std::size_t read(std::span<char> buffer) override {
    const std::string_view piece(buffer.data(), body_.read(buffer));
    if (piece.empty() && trailing_zeros_ < end_marker_size) throw Error(code::unavailable, "the files were cut short");
    const std::size_t last = piece.find_last_not_of('\0');
    trailing_zeros_ = last == std::string_view::npos ? trailing_zeros_ + piece.size() : piece.size() - last - 1;
    return piece.size();
  }

 private:
  static constexpr std::uint64_t end_marker_size = 1024;

  Reader& body_;
  std::uint64_t trailing_zeros_ = 0;
};

}  // namespace

std::string in_sandbox(const std::string& path) {
  return tree::sandbox_path(tree::within(path, "~") ? home_folder + path.substr(1) : path);
}

bool means_contents(const std::string& path) { return path == "." || path.ends_with("/."); }

Input plan_input(const std::string& source, const std::string& destination, bool inside_it,
                 const Selection& selection) {
  checked(::access(source.c_str(), R_OK), source.empty() ? "''" : source);
  const bool folder = fs::is_directory(source);
  if (!folder && !fs::is_regular_file(source)) {
    throw Error(code::invalid, source + " is " + tree::special_file + "; save it to a file, or pass it on stdin");
  }
  const bool names_a_folder = destination.empty() || destination == home_folder;
  return {source, inside_it || (!folder && names_a_folder) ? tree::join(destination, own_name(source)) : destination,
          selection.for_source(source)};
}

std::string archive_route(const std::string& path, bool contents) { return "/archive/" + encoded_path(path, contents); }

std::string file_route(const std::string& path) { return "/files/" + encoded_path(path, false); }

std::string listing_route(const std::string& path) { return "/files/" + encoded_path(path, true); }

std::string listed_name(const Json& item) {
  return item.contains("encoded_name") ? percent_decode(item.at("encoded_name").get<std::string>())
                                       : item.at("name").get<std::string>();
}

void fetch_tree(const Client& client, const std::string& run, const std::string& route, const std::stop_token& stop,
                const TakeTree& take) {
  const auto transfer = [&] {
    const HttpResponse response =
        client.send_once({.method = "GET", .target = with_query(run_path(run) + route, "all", "true"), .stop = stop});
    WholeTar archive(*response.body);
    take(*host::load_module<host::TarModule>().unpack(archive, UINT64_MAX));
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

std::vector<Input> read_inputs(const InputOptions& options) {
  std::vector<Input> inputs;
  std::set<std::string> taken;
  const Selection selection(options.selection);
  for (const std::string& text : options.paths) {
    // A name may hold a colon itself.
    const std::size_t colon = ::access(text.c_str(), F_OK) == 0 ? std::string::npos : text.rfind(':');
    const std::string destination = colon == std::string::npos ? "" : text.substr(colon + 1);
    try {
      const bool inside_it = destination.empty() || (destination.ends_with('/') && destination != "./");
      const Input& input =
          inputs.emplace_back(plan_input(text.substr(0, colon), in_sandbox(destination), inside_it, selection));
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

Repositories copy_in(const Client& client, const std::string& run, const Input& input, const std::stop_token& stop,
                     Existing existing) {
  // The system's folders are full of links, such as /var/run.
  const bool follow = existing == Existing::overwritten || !input.is_in_workspace();
  const std::string target =
      run_path(run) + archive_route(input.is_in_workspace() ? "" : "/", true) + (follow ? "?follow=true" : "");
  Repositories sent;
  const auto transfer = [&] {
    SelectedInput entries(input);
    std::vector<std::string> skipped;
    {
      const auto archive =
          host::load_module<host::TarModule>().pack(std::make_unique<UploadEntries>(input, entries, skipped, stop));
      static_cast<void>(client.send({"PUT", target, {{"content-type", "application/x-tar"}}, archive.get(), stop}));
    }
    for (const std::string& line : skipped) say("not copied: " + line);
    entries.report();
    sent = entries.repositories();
  };
  client.retry(transfer, stop);
  return sent;
}

void require_no_saved_repository(const Client& client, const std::string& run, const std::vector<Input>& inputs) {
  for (const Input& input : inputs) {
    const std::string git_folder = tree::join(input.destination, ".git");
    std::error_code absent;
    if (!fs::exists(fs::path(input.source) / ".git", absent) || input.selection.excludes(git_folder, input.destination))
      continue;
    try {
      client.call("GET", run_path(run) + listing_route(git_folder) + "?limit=1");
    } catch (const ServerError& error) {
      if (error.code() == code::not_found || error.code() == code::conflict) continue;
      throw;
    }
    throw Error(
        code::conflict,
        "the snapshot has the repository " + quote(git_folder) + ", whose branches `--in " + input.source +
            "` would set back; leave `--in` out, give the copy another place with PATH:DEST, or add `--exclude .git`");
  }
}

void copy_out(const Client& client, const std::string& run, const std::string& route, const std::string& path,
              const Fd& folder, const std::string& name, const std::stop_token& stop) {
  fetch_tree(client, run, route, stop, [&](tree::Source& entries) {
    LocalFolder saved(folder, name);
    {
      Progress progress("copying out");
      CountingReader contents(entries, progress);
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

Fd open_output(const std::optional<std::string>& path) { return path ? open_local_folder(*path) : Fd(); }

void copy_artifacts(const Client& client, const std::string& run, const Fd& folder, const std::stop_token& stop) {
  copy_out(client, run, "/artifacts", "out", folder, "", stop);
}

}  // namespace sandmoat::cli
