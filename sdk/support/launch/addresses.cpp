#include "addresses.hpp"

#include <arpa/inet.h>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/random.hpp>

namespace sandmoat::launch {

Addresses::Addresses(const std::string& state_dir) {
  const std::string path = state_dir + "/addresses.lock";
  locks_.reset(checked(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600), path));
}

bool Addresses::lock(std::uint32_t address, short type) const {
  const struct flock range{.l_type = type, .l_whence = SEEK_SET, .l_start = address, .l_len = 1};
  return ::fcntl(locks_.get(), F_OFD_SETLK, &range) == 0;
}

std::string Addresses::take() {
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

void Addresses::give_back(const std::string& address) {
  in_addr binary{};
  ::inet_pton(AF_INET, address.c_str(), &binary);
  const std::scoped_lock guard(mutex_);
  if (addresses_.erase(ntohl(binary.s_addr)) != 0) static_cast<void>(lock(ntohl(binary.s_addr), F_UNLCK));
}

}  // namespace sandmoat::launch
