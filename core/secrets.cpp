#include "core/secrets.hpp"

#include <sys/random.h>

#include <Poco/SHA2Engine.h>

#include <sandmoat/error.hpp>

// Neither function uses OpenSSL, as loading and seeding it would add a sixth to the time of a short `sandmoat run`.
namespace sandmoat::core {

std::string random_name(std::string_view prefix, std::size_t length) {
  constexpr std::string_view alphabet = "0123456789abcdefghjkmnpqrstvwxyz";
  std::string random(length, '\0');
  if (::getrandom(random.data(), length, 0) != static_cast<ssize_t>(length)) {
    throw Error(code::internal, "the kernel gave no random bytes");
  }
  for (char& byte : random) byte = alphabet[static_cast<unsigned char>(byte) % alphabet.size()];
  return std::string(prefix) + random;
}

std::string sha256(std::string_view bytes) {
  Poco::SHA2Engine engine(Poco::SHA2Engine::SHA_256);
  engine.update(bytes.data(), bytes.size());
  return Poco::DigestEngine::digestToHex(engine.digest());
}

}  // namespace sandmoat::core
