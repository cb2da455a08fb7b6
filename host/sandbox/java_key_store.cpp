#include "host/sandbox/java_key_store.hpp"

#include <cstdint>

#include <Poco/SHA1Engine.h>

#include <sandmoat/base64.hpp>
#include <sandmoat/error.hpp>

namespace sandmoat::host {

std::string java_key_store(const std::vector<std::string_view>& certificates) {
  constexpr std::uint32_t magic = 0xFEEDFEED;
  constexpr std::uint32_t format_version = 2;
  constexpr std::uint32_t trusted_certificate = 2;

  std::string store;
  const auto append_number = [&](std::uint64_t value, int bytes) {
    while (bytes-- > 0) store += static_cast<char>(value >> (8 * bytes));
  };
  const auto append_with_length = [&](const std::string& text, int length_bytes) {
    append_number(text.size(), length_bytes);
    store += text;
  };
  append_number(magic, 4);
  append_number(format_version, 4);
  append_number(certificates.size(), 4);
  for (std::size_t i = 0; i < certificates.size(); ++i) {
    append_number(trusted_certificate, 4);
    append_with_length(std::to_string(i), 2);  // The entry's alias.
    append_number(0, 8);                       // The entry's date.
    append_with_length("X.509", 2);
    const auto der = from_base64(certificates[i]);
    if (!der) throw Error(code::invalid, "a certificate in `egress.ca_files` or the system's bundle is not Base64");
    append_with_length(*der, 4);
  }

  // The file ends with a hash of Java's default password in UTF-16, a phrase that the format fixes, and the entries.
  Poco::SHA1Engine hash;
  for (const char c : std::string_view("changeit")) hash.update(std::string{'\0', c});
  hash.update("Mighty Aphrodite" + store);
  for (const unsigned char byte : hash.digest()) append_number(byte, 1);
  return store;
}

}  // namespace sandmoat::host
