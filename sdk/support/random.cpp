#include <sys/random.h>

#include <sandmoat/error.hpp>
#include <sandmoat/random.hpp>

namespace sandmoat {

std::string random_bytes(std::size_t count) {
  std::string bytes(count, '\0');
  if (::getrandom(bytes.data(), count, 0) != static_cast<ssize_t>(count)) {
    throw Error(code::internal, "the kernel gave no random bytes");
  }
  return bytes;
}

std::string random_name(std::string_view prefix, std::size_t length) {
  constexpr std::string_view alphabet = "0123456789abcdefghjkmnpqrstvwxyz";
  std::string name = random_bytes(length);
  for (char& byte : name) byte = alphabet[static_cast<unsigned char>(byte) % alphabet.size()];
  return std::string(prefix) + name;
}

}  // namespace sandmoat
