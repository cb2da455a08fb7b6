#include "cli/drive/transfers.hpp"

#include <filesystem>

#include <sandmoat/streams.hpp>

#include "cli/copy.hpp"
#include "cli/copy/counting_reader.hpp"
#include "cli/copy/standard_streams.hpp"
#include "cli/resuming_reader.hpp"
#include "cli/text.hpp"
#include "protocol/tree/writer.hpp"

namespace sandmoat::cli {
namespace {

namespace fs = std::filesystem;

// A file of the drive. After a broken connection it goes on where it was, provided that the file is still the same.
class DriveFile : public ResumingReader {
 public:
  DriveFile(const ProjectDrive& drive, std::string path, std::stop_token stop)
      : ResumingReader(drive.client(), std::move(stop), RetryPolicy::usual),
        route_(drive.file_route(path)),
        path_(std::move(path)) {}

 private:
  std::unique_ptr<Reader> open() override {
    HttpRequest request{.method = "GET", .target = route_, .stop = stop_token()};
    if (offset() > 0) request.headers["range"] = "bytes=" + std::to_string(offset()) + "-";
    HttpResponse response = client().send_once(request);
    if (offset() > 0 && (response.status != 206 || value_of(response.headers, "etag") != version_)) {
      throw Error(code::conflict, quote(path_) + " was replaced while it was being copied");
    }
    version_ = value_of(response.headers, "etag");
    return std::move(response.body);
  }

  // The response states the file's length, so the HTTP client throws for a body that ends early.
  bool is_complete() override { return true; }

  std::string route_;
  std::string path_;
  std::string version_;
};

void upload_entry(const ProjectDrive& drive, const tree::Entry& entry, Reader& bytes, const std::stop_token& stop) {
  if (entry.kind == tree::Kind::file) {
    static_cast<void>(drive.client().send(
        {"PUT", drive.file_route(entry.path), {{"content-length", std::to_string(entry.size)}}, &bytes, stop}));
  } else if (entry.kind == tree::Kind::folder) {
    static_cast<void>(drive.client().send({.method = "PUT", .target = drive.folder_route(entry.path), .stop = stop}));
  } else if (tree::is_unreadable(entry)) {
    throw Error(code::invalid, entry.target);
  } else {
    say("not copied: " + quote(entry.path) + " is neither a file nor a folder");
  }
}

}  // namespace

void upload_tree(const ProjectDrive& drive, const std::string& source, const std::string& destination,
                 const Selection& selection, const std::stop_token& stop) {
  Progress progress("copying");
  const std::string path = drive_path(destination);
  const bool inside_it = !means_contents(source) && (destination.ends_with('/') || drive.is_folder(path));
  SelectedInput entries(plan_input(source, path, inside_it, selection));
  std::size_t failures = 0;
  while (const auto entry = entries.next()) {
    const auto upload = [&] {
      entries.rewind();
      CountingReader bytes(entries, progress, stop);
      upload_entry(drive, *entry, bytes, stop);
      progress.add(0, entry->kind == tree::Kind::file ? 1 : 0);
    };
    try {
      drive.client().retry(upload, stop);
    } catch (const Error& error) {
      // A file whose name the drive refuses is reported, and the others are still copied.
      if (error.code() != code::invalid) throw Error(error.code(), quote(entry->path) + ": " + error.what());
      say("not copied: " + quote(entry->path) + ": " + error.what());
      ++failures;
    }
  }
  entries.report();
  if (failures > 0) throw Error(code::invalid, std::to_string(failures) + " of the files could not be copied");
}

void download_tree(const ProjectDrive& drive, const std::string& source, const std::string& to,
                   const std::stop_token& stop) {
  Progress progress("copying");
  const std::string path = drive_path(source);
  const bool contents = path.empty() || means_contents(source);
  const bool inside_it = contents || to.ends_with('/') || fs::is_directory(to);
  Fd folder = open_local_folder(inside_it ? to : fs::absolute(to).parent_path().string());
  RepositoryGuard guard(folder);  // Sandboxes write to the drive, so its files are not trusted.
  tree::Writer writer(std::move(folder));
  const std::string name = inside_it ? tree::name_of(path) : fs::path(to).filename().string();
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
      DriveFile download(drive, next.from, stop);
      CountingReader bytes(download, progress, stop);
      writer.begin(next.to);
      for_each_piece(bytes, [&](std::string_view piece) { writer.write(piece); });
      progress.add(0, 1);
    } else {
      next.to.mode = 0755;
      writer.begin(next.to);
      for (const Json& item : drive.client().all_items(drive.folder_route(next.from))) {
        const std::string child = item.at("name");
        left.push_back(
            {tree::join(next.from, child), {tree::join(next.to.path, child), kind(item.at("type") != "file")}});
      }
    }
    writer.finish();
  }
  guard.finish();
}

void upload_stdin(const ProjectDrive& drive, const std::string& path) {
  put_stdin(drive.client(), drive.file_route(path));
}

void download_to_stdout(const ProjectDrive& drive, const std::string& path) {
  DriveFile download(drive, path, {});
  copy_to_stdout(download);
}

}  // namespace sandmoat::cli
