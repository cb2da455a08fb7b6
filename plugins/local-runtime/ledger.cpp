#include "ledger.hpp"

#include <arpa/inet.h>
#include <sys/stat.h>

#include <filesystem>

#include <sandmoat/random.hpp>

#include "cgroups.hpp"
#include "text.hpp"

namespace sandmoat::local {

Ledger::Ledger(const std::string& state_dir) : folder_(state_dir + "/sandboxes") {
  if (::mkdir(folder_.c_str(), 0700) < 0 && errno != EEXIST) checked(-1, folder_);
  const std::string path = state_dir + "/addresses.lock";
  locks_.reset(checked(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600), path));
}

void Ledger::require_name(const std::string& name) {
  if (name.empty() || name.find_first_of("/.") != std::string::npos) {
    throw Error(code::invalid, "'" + name + "' is not the name of a sandbox");
  }
}

std::string Ledger::path_of(const std::string& name) const {
  require_name(name);
  return folder_ + "/" + name;
}

void Ledger::record(const std::string& name, const std::vector<std::string>& cgroups) const {
  const std::string path = path_of(name);
  std::string text;
  for (const auto& cgroup : cgroups) text += cgroup + "\n";
  make_file(path, text, 0600);
}

void Ledger::clear(const std::string& name) const {
  const std::string path = path_of(name);
  for (const auto& cgroup : fields(contents(path), "\n")) {
    if (cgroup.ends_with("/" + cgroup_name(name))) remove_cgroup(cgroup);
  }
  if (::unlink(path.c_str()) < 0 && errno != ENOENT) checked(-1, path);
}

std::vector<std::string> Ledger::names() const {
  std::vector<std::string> found;
  for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
    if (std::string name = entry.path().filename(); name.find('.') == std::string::npos) {
      found.push_back(std::move(name));
    }
  }
  return found;
}

bool Ledger::lock(std::uint32_t address, short type) const {
  const struct flock range{.l_type = type, .l_whence = SEEK_SET, .l_start = address, .l_len = 1};
  return ::fcntl(locks_.get(), F_OFD_SETLK, &range) == 0;
}

std::string Ledger::take_address() {
  const std::scoped_lock guard(mutex_);
  for (int tries = 0; tries < 100; ++tries) {
    std::uint32_t address = 0;
    std::memcpy(&address, random_bytes(sizeof address).data(), sizeof address);
    address = 0x6440'0000U | (address & 0x003f'ffffU);
    if (addresses_.contains(address) || !lock(address, F_WRLCK)) continue;
    addresses_.insert(address);
    const in_addr binary{.s_addr = htonl(address)};
    std::array<char, INET_ADDRSTRLEN> text{};
    return ::inet_ntop(AF_INET, &binary, text.data(), text.size());
  }
  throw Error(code::unavailable, "cannot lock an address in the state folder; its file system must support locks");
}

void Ledger::return_address(const std::string& address) {
  in_addr binary{};
  ::inet_pton(AF_INET, address.c_str(), &binary);
  const std::scoped_lock guard(mutex_);
  if (addresses_.erase(ntohl(binary.s_addr)) != 0) static_cast<void>(lock(ntohl(binary.s_addr), F_UNLCK));
}

}  // namespace sandmoat::local
