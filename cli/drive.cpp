// `sandmoat drive`.
#include <csignal>
#include <filesystem>

#include <sandmoat/streams.hpp>

#include "cli/attach.hpp"
#include "cli/copy.hpp"
#include "cli/records.hpp"
#include "cli/terminal.hpp"
#include "host/input/quantity.hpp"
#include "host/input/text.hpp"
#include "protocol/tree/writer.hpp"

namespace sandmoat::host::cli {
namespace {

namespace fs = std::filesystem;

std::string last_name(const std::string& path) { return path.substr(path.rfind('/') + 1); }

// Counts what passes, and ends it when the person has had enough.
class Watched : public Reader {
 public:
  Watched(Reader& bytes, Progress& progress, std::stop_token stop)
      : bytes_(bytes), progress_(progress), stop_(std::move(stop)) {}

  std::size_t read(std::span<char> buffer) override {
    if (stop_.stop_requested()) throw Error(code::unavailable, "interrupted");
    const std::size_t size = bytes_.read(buffer);
    progress_.add(size, size == 0 ? 1 : 0);
    return size;
  }

 private:
  Reader& bytes_;
  Progress& progress_;
  std::stop_token stop_;
};

class Drive {
 public:
  explicit Drive(const Options& options)
      : client(options, Reach::either),
        root_(project_path(options.value("--project").value_or("default")) + "/drive/") {}

  // `drive:a/b`, as rclone has it, and `/a/b` both mean `a/b`.
  static std::string path_in(std::string text) {
    if (text.starts_with("drive:")) text.erase(0, std::strlen("drive:"));
    return tree::normalize(text.erase(0, text.find_first_not_of('/')));
  }
  [[nodiscard]] std::string file(const std::string& path) const { return root_ + percent_encode(path, true); }
  [[nodiscard]] std::string folder(const std::string& path) const { return file(path) + (path.empty() ? "" : "/"); }

  [[nodiscard]] bool is_folder(const std::string& path) const {
    try {
      return !client.call("GET", folder(path) + "?limit=1").is_null();
    } catch (const Error& error) {
      if (error.code() != code::not_found && error.code() != code::conflict) throw;
      return false;
    }
  }

  Client client;

 private:
  std::string root_;
};

// A file of the drive. After a broken connection it goes on where it was, provided that the file is still the same.
class Download : public Reader {
 public:
  Download(const Drive& drive, std::string path, std::stop_token stop)
      : drive_(drive), path_(std::move(path)), stop_(std::move(stop)) {}

  std::size_t read(std::span<char> buffer) override {
    std::size_t size = 0;
    const auto step = [&] {
      std::unique_ptr<Reader> body = body_ ? std::move(body_) : open();
      size = body ? body->read(buffer) : 0;
      body_ = std::move(body);
    };
    drive_.client.retry(step, stop_);
    offset_ += size;
    return size;
  }

 private:
  std::unique_ptr<Reader> open() {
    HttpRequest request{.method = "GET", .target = drive_.file(path_), .stop = stop_};
    if (offset_ > 0) request.headers["range"] = "bytes=" + std::to_string(offset_) + "-";
    HttpResponse response = drive_.client.send_once(request);
    if (offset_ > 0 && (response.status != 206 || value_of(response.headers, "etag") != version_))
      throw Error(code::conflict, quote(path_) + " was replaced while it was being copied");
    version_ = value_of(response.headers, "etag");
    return std::move(response.body);
  }

  const Drive& drive_;
  std::string path_;
  std::stop_token stop_;
  std::unique_ptr<Reader> body_;
  std::uint64_t offset_ = 0;
  std::string version_;
};

// Stdin. Its start is kept, so that an upload which has got no further can be made again.
class RewindableStdin : public Reader {
 public:
  std::size_t read(std::span<char> buffer) override {
    const bool replays = offset_ < start_.size();
    const std::size_t size = replays ? start_.copy(buffer.data(), buffer.size(), offset_) : input_.read(buffer);
    offset_ += size;
    if (!replays && offset_ <= kept) start_.append(buffer.data(), size);
    return size;
  }

  void rewind() {
    if (offset_ > kept) throw Error(code::conflict, "the upload broke off, and stdin cannot be read again past 8MiB");
    offset_ = 0;
  }

 private:
  static constexpr std::size_t kept = 8 * MiB;

  FdReader input_{STDIN_FILENO, "stdin"};
  std::string start_;
  std::size_t offset_ = 0;
};

// A copy that Ctrl-C ends in good order.
int copying(const Options& options, const std::function<void(const Drive&, Progress&, const std::stop_token&)>& copy) {
  const Interruption interruption;
  const Drive drive(options);
  try {
    Progress progress("copying");
    copy(drive, progress, interruption.token());
  } catch (const Error&) {
    if (!interruption.status()) throw;
  }
  return interruption.status().value_or(0);
}

void put(const Drive& drive, const tree::Entry& entry, Reader& bytes, const std::stop_token& stop) {
  if (entry.kind == tree::Kind::file) {
    static_cast<void>(drive.client.send(
        {"PUT", drive.file(entry.path), {{"content-length", std::to_string(entry.size)}}, &bytes, stop}));
  } else if (entry.kind == tree::Kind::folder) {
    static_cast<void>(drive.client.send({.method = "PUT", .target = drive.folder(entry.path), .stop = stop}));
  } else if (entry.kind == tree::Kind::other && entry.target != tree::special_file) {
    throw Error(code::invalid, entry.target);
  } else {
    say("not copied: " + quote(entry.path) + " is neither a file nor a folder");
  }
}

std::string word(const Options& options, std::size_t index, const std::string& fallback = "") {
  return index < options.words.size() ? options.words[index] : fallback;
}

}  // namespace

int drive_ls_command(const Options& options) {
  const Drive drive(options);
  const Json items = drive.client.all_items(drive.folder(Drive::path_in(word(options, 0))));
  if (options.json) return print_json({{"items", items}, {"next", nullptr}});
  std::vector<std::vector<std::string>> rows{{"SIZE", "MODIFIED", "NAME"}};
  for (const Json& item : items) {
    const bool file = item.at("type") == "file";
    rows.push_back({file ? format_size(item.at("size")) : "", file ? plain(item.at("modified")) : "",
                    plain(item.at("name")) + (file ? "" : "/")});
  }
  print_table(rows);
  return 0;
}

int drive_usage_command(const Options& options) {
  const Drive drive(options);
  const Json usage = drive.client.call("GET", drive.folder("") + "?limit=1").at("usage");
  if (options.json) return print_json(usage);
  print(format_size(usage.at("bytes")) + " of " + format_size(usage.at("quota")) + ", in " +
        plain(usage.at("entries")) + " files and folders\n");
  return 0;
}

int drive_search_command(const Options& options) {
  const Drive drive(options);
  const std::string folder = drive.folder(Drive::path_in(options.value("--under").value_or("")));
  const Json found = drive.client.call("GET", with_query(with_query(folder, "search", join(options.words, " ")),
                                                         "limit", options.value("--limit").value_or("20")));
  if (options.json) return print_json(found);
  for (const Json& item : found.at("items")) {
    const std::string snippet = plain(item.at("snippet"));
    print(printable(plain(item.at("path"))) + "\n" + (snippet.empty() ? "" : "    " + printable(snippet) + "\n"));
  }
  if (found.at("complete") != true) say("some files were searched only in part, or by their names alone");
  return 0;
}

int drive_rm_command(const Options& options) {
  if (options.all && !options.words.empty())
    throw Error(code::invalid, "--all empties the whole drive, and takes no path");
  // A path that leads to the root may come from a variable that was not set.
  const std::string path = Drive::path_in(word(options, 0));
  if (path.empty() && !options.all)
    throw Error(code::invalid, "name a file or a folder; only --all empties the whole drive");
  const Drive drive(options);
  std::string target = drive.file(path);
  if (options.all) target = with_query(target, "all", "true");
  if (options.recursive) target = with_query(target, "recursive", "true");
  drive.client.call("DELETE", target);
  return 0;
}

int drive_put_command(const Options& options) {
  const std::string source = word(options, 0);
  const std::string given = word(options, 1);
  if (source == "-") {
    if (given.empty() || given.ends_with('/')) throw Error(code::invalid, "what comes from stdin needs a file's name");
    const Drive drive(options);
    RewindableStdin input;
    const auto upload = [&] {
      input.rewind();
      static_cast<void>(drive.client.send({"PUT", drive.file(Drive::path_in(given)), {}, &input}));
    };
    drive.client.retry(upload, {});
    return 0;
  }
  return copying(options, [&](const Drive& drive, Progress& progress, const std::stop_token& stop) {
    const std::string path = Drive::path_in(given);
    const bool inside_it = !means_contents(source) && (given.ends_with('/') || drive.is_folder(path));
    SelectedInput entries(plan_input(source, path, inside_it, Selection(options)));
    std::size_t failures = 0;
    while (const auto entry = entries.next()) {
      const auto upload = [&] {
        entries.rewind();
        Watched bytes(entries, progress, stop);
        put(drive, *entry, bytes, stop);
      };
      try {
        drive.client.retry(upload, stop);
      } catch (const Error& error) {
        // One file with a bad name does not cost the others.
        if (error.code() != code::invalid) throw Error(error.code(), quote(entry->path) + ": " + error.what());
        say("not copied: " + quote(entry->path) + ": " + error.what());
        ++failures;
      }
    }
    entries.report();
    if (failures > 0) throw Error(code::invalid, std::to_string(failures) + " of the files could not be copied");
  });
}

int drive_get_command(const Options& options) {
  const std::string path = Drive::path_in(word(options, 0));
  const std::string to = word(options, 1, ".");
  if (to == "-") {
    const Drive drive(options);
    if (path.empty()) throw Error(code::invalid, "only a file can go to stdout");
    Download download(drive, path, {});
    for_each_piece(download, [](std::string_view piece) {
      const int failure = write_all(STDOUT_FILENO, piece);
      if (failure == EPIPE) ::_exit(128 + SIGPIPE);
      if (failure != 0) throw file_error("cannot write to stdout", failure);
    });
    return 0;
  }
  return copying(options, [&](const Drive& drive, Progress& progress, const std::stop_token& stop) {
    const bool contents = path.empty() || means_contents(word(options, 0));
    const bool inside_it = contents || to.ends_with('/') || fs::is_directory(to);
    Fd folder = open_local_folder(inside_it ? to : fs::absolute(to).parent_path().string());
    RepositoryGuard guard(folder);  // Sandboxes write to the drive too.
    tree::Writer writer(std::move(folder));
    const std::string name = inside_it ? last_name(path) : fs::path(to).filename().string();
    struct Pending {
      std::string from;
      tree::Entry to;
    };
    const auto kind = [](bool is_folder) { return is_folder ? tree::Kind::folder : tree::Kind::file; };
    for (std::vector<Pending> left{{path, {contents ? "" : name, kind(drive.is_folder(path))}}}; !left.empty();) {
      Pending next = std::move(left.back());
      left.pop_back();
      guard.check(next.to.path);
      if (next.to.kind == tree::Kind::file) {
        Download download(drive, next.from, stop);
        Watched bytes(download, progress, stop);
        writer.begin(next.to);
        for_each_piece(bytes, [&](std::string_view piece) { writer.write(piece); });
      } else {
        next.to.mode = 0755;
        writer.begin(next.to);
        for (const Json& item : drive.client.all_items(drive.folder(next.from))) {
          const std::string child = item.at("name");
          left.push_back(
              {tree::join(next.from, child), {tree::join(next.to.path, child), kind(item.at("type") != "file")}});
        }
      }
      writer.finish();
    }
    guard.finish();
  });
}

}  // namespace sandmoat::host::cli
