#include <Poco/SHA2Engine.h>

#include <sandmoat/digest.hpp>
#include <sandmoat/streams.hpp>

namespace sandmoat {

std::string sha256_hex(std::string_view bytes) {
  Poco::SHA2Engine engine(Poco::SHA2Engine::SHA_256);
  engine.update(bytes.data(), bytes.size());
  return Poco::DigestEngine::digestToHex(engine.digest());
}

std::string sha256_hex_of(Reader& bytes) {
  Poco::SHA2Engine engine(Poco::SHA2Engine::SHA_256);
  for_each_piece(bytes, [&](std::string_view piece) { engine.update(piece.data(), piece.size()); });
  return Poco::DigestEngine::digestToHex(engine.digest());
}

}  // namespace sandmoat
