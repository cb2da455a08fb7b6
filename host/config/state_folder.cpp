#include "host/config/state_folder.hpp"

#include <sys/stat.h>

#include <filesystem>

#include <sandmoat/random.hpp>

#include "host/input/field.hpp"
#include "host/input/text.hpp"
#include "host/install/private_file.hpp"

namespace sandmoat::host {
namespace {

std::string url_file(const std::string& folder) { return folder + "/server.url"; }

flock whole_file() { return {.l_type = F_WRLCK, .l_whence = SEEK_SET}; }

}  // namespace

void prepare_state_folder(const std::string& folder) {
  const std::string what = "cannot use the state folder " + folder;
  struct stat status{};
  if (::stat(folder.c_str(), &status) < 0) {
    std::filesystem::path path = folder;
    std::error_code reported_below;
    std::filesystem::create_directories((path.has_filename() ? path : path.parent_path()).parent_path(),
                                        reported_below);
    if (::mkdir(folder.c_str(), 0700) < 0 && errno != EEXIST) checked(-1, what);
    checked(::stat(folder.c_str(), &status), what);
  }
  if (!S_ISDIR(status.st_mode)) throw file_error(what, ENOTDIR);
  // A volume that Kubernetes mounts belongs to root and is shared by group, so only others' write access is refused.
  if ((status.st_uid != ::geteuid() && status.st_uid != 0) || (status.st_mode & S_IWOTH) != 0) {
    throw Error(code::forbidden,
                what + ": another user can change it. Name a folder of your own in SANDMOAT_STATE_DIR");
  }
}

std::string generated_admin_key(const std::string& folder) {
  const std::string path = folder + "/admin.key";
  if (::access(path.c_str(), F_OK) < 0) {
    write_private_file(path, random_secret("sma_") + "\n", Placing::unless_present);
    // Until the folder is synced too, a power cut can bring back the key that this one replaces.
    const Fd parent(checked(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), folder));
    checked(::fsync(parent.get()), folder);
  }
  const auto text = read_file(path, 4096);
  if (!text) checked(-1, path);
  std::string key = bare_secret(text.value_or(""));
  if (key.size() < 16) throw Error(code::invalid, path + " holds no key; delete it to get a new one");
  if (key.find_first_of(std::string_view("\0\r\n", 3)) != std::string::npos) {
    throw Error(code::invalid, path + " must hold one key on one line, saved as UTF-8");
  }
  return key;
}

Fd announce_server(const std::string& folder, const std::string& url) {
  const std::string path = url_file(folder);
  Fd file(checked(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600), path));
  // One lock says that the file is taken. The other, further on, says that it is written.
  flock lock = whole_file();
  lock.l_len = 1;
  if (::fcntl(file.get(), F_OFD_SETLK, &lock) < 0) return {};
  checked(::ftruncate(file.get(), 0), path);
  if (const int failure = write_all(file.get(), url + "\n"); failure != 0) throw file_error(path, failure);
  lock = whole_file();
  checked(::fcntl(file.get(), F_OFD_SETLK, &lock), path);
  return file;
}

bool has_had_a_server(const std::string& folder) { return ::access(url_file(folder).c_str(), F_OK) == 0; }

std::optional<std::string> announced_server(const std::string& folder) {
  const std::string path = url_file(folder);
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  flock written = whole_file();
  written.l_start = 1;
  if (!file || ::fcntl(file.get(), F_OFD_GETLK, &written) < 0 || written.l_type == F_UNLCK) return std::nullopt;
  return std::string(trim(read_file(path, 4096).value_or("")));
}

}  // namespace sandmoat::host
