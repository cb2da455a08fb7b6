#pragma once

#include <functional>

#include <sandmoat/service.hpp>

/// Files in a folder or in an S3 bucket, for the drive and for what the host keeps of runs. A key is a path. Every
/// failure here is `unavailable` or `no_space`.
namespace sandmoat::storage {

struct Entry {
  std::string path;
  bool folder = false;
  std::int64_t size = 0;
  std::int64_t modified = 0;  ///< Unix seconds.
  std::string version;        ///< It changes when the contents do.
};

/// A file that has no name yet. Destroying it before `commit` leaves nothing.
class Upload : public Interface {
 public:
  virtual void write(std::string_view bytes) = 0;
  /// Does all that is slow.
  virtual void prepare() = 0;
  /// Replaces what had its key, in one step, and returns its version.
  virtual std::string commit() = 0;
};

class Storage : public Interface {
 public:
  using Visit = std::function<void(const Entry&)>;

  /// Differs for every storage.
  [[nodiscard]] virtual std::string location() const = 0;
  /// Visits all that is beneath a folder, and the folder. One that holds something may be left out.
  virtual void walk(const std::string& key, const Visit& visit) = 0;
  /// Empty unless it is a file.
  virtual std::optional<Entry> find(const std::string& key) = 0;
  /// Null if that version is no longer there.
  virtual std::unique_ptr<Reader> read(const Entry& file, std::int64_t first, std::int64_t length,
                                       const std::stop_token& stop) = 0;
  /// One that is not `lasting` is a small note. It may be lost with the machine's power, and may use the disk's
  /// reserve.
  virtual std::unique_ptr<Upload> upload(const std::string& key, bool lasting, const std::stop_token& stop) = 0;
  virtual void make_folder(const std::string& key) = 0;
  /// Removes what a process that died has left of its uploads to `key`.
  virtual void abandon(const std::string& key) = 0;
  /// A folder goes with all that is beneath it.
  virtual void remove(const std::string& key, bool folder) = 0;
  virtual void move(const std::string& from, const std::string& to, bool folder) = 0;
};

std::unique_ptr<Storage> folder_storage(std::string folder);

struct Bucket {
  Url server;  ///< Its path leads to the bucket.
  std::string name;
  std::string prefix;
  std::string region;
  RotatingSecret access_key;
  RotatingSecret secret_key;
  std::optional<RotatingSecret> session_token;
};

/// Parts of uploads wait in `scratch`, in files that have no name.
std::unique_ptr<Storage> bucket_storage(Bucket bucket, HttpClient& client, Host& host, std::string scratch);

}  // namespace sandmoat::storage
