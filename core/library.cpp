#include "core/library.hpp"

#include <elf.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <map>
#include <mutex>

#include <boost/dll/shared_library.hpp>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/digest.hpp>

namespace sandmoat::core {
namespace {

constexpr std::size_t largest_pinned_library = 1 * GiB;

std::string path_of_descriptor(int fd) { return "/proc/self/fd/" + std::to_string(fd); }

// The dynamic loader would map a file that was cut short, and the host would then die of SIGBUS.
void require_whole(const Fd& file, const std::string& path) {
  ElfW(Ehdr) header{};
  struct stat status{};
  checked(::fstat(file.get(), &status), path);
  if (::pread(file.get(), &header, sizeof header, 0) != sizeof header ||
      std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) {
    throw Error(code::invalid, path + " is not a shared library");
  }
  if (header.e_shoff > static_cast<std::uint64_t>(status.st_size)) throw Error(code::invalid, path + " is cut short");
}

// Returns the path of a sealed copy in memory, so that no later write to the file can change the code that runs. There
// is one copy for each checksum. It stays open, because the dynamic loader knows a library by its path.
std::string checked_copy(const Fd& file, const std::string& path, const std::string& sha256) {
  const auto bytes = read_file(path_of_descriptor(file.get()), largest_pinned_library);
  if (!bytes) throw file_error(path, errno);
  if (bytes->size() > largest_pinned_library) throw Error(code::too_large, path + " is larger than 1GiB");
  require_checksum(path, sha256_hex(*bytes), sha256);

  static std::mutex mutex;
  static std::map<std::string, std::string> copies;
  const std::scoped_lock lock(mutex);
  if (const auto known = copies.find(sha256); known != copies.end()) return known->second;
  const std::string step = "copying " + path + " into memory";
  const std::string name = path.substr(path.rfind('/') + 1, 200);
  Fd copy(checked(::memfd_create(name.c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING), step));
  if (const int failure = write_all(copy.get(), *bytes); failure != 0) throw file_error(step, failure);
  checked(::fcntl(copy.get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL), step);
  return copies[sha256] = path_of_descriptor(copy.release());
}

boost::dll::shared_library open_for_good(const std::string& path) {
  namespace mode = boost::dll::load_mode;
  return boost::dll::shared_library(path, mode::rtld_now | static_cast<mode::type>(RTLD_NODELETE));
}

// Boost wraps the dynamic loader's message, and appends the text of an unrelated errno.
std::string loader_message(const std::system_error& error) {
  constexpr std::string_view marker = "(dlerror: ";
  std::string text = error.what();
  const auto start = text.find(marker);
  if (start == std::string::npos) return text;
  return text.substr(start + marker.size(), text.rfind(')') - start - marker.size());
}

}  // namespace

Library::Library(const std::string& path, const std::string& sha256) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!file) throw Error(code::invalid, "cannot load " + path + ": " + errno_text(errno));
  require_whole(file, path);
  loaded_as_ = sha256.empty() ? path : checked_copy(file, path, sha256);
  try {
    open_for_good(loaded_as_);
  } catch (const std::system_error& error) {
    throw Error(code::invalid, "cannot load " + path + ": " + loader_message(error));
  }
}

const void* Library::find(const char* symbol) const {
  const boost::dll::shared_library library = open_for_good(loaded_as_);
  return library.has(symbol) ? &library.get<const char>(symbol) : nullptr;
}

void require_checksum(const std::string& path, const std::string& actual, const std::string& pinned) {
  if (actual == pinned) return;
  throw Error(code::invalid, path + " has the SHA-256 " + actual + ", but is pinned to " + pinned);
}

}  // namespace sandmoat::core
