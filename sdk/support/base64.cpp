#include <sandmoat/base64.hpp>

// Beast's codec is a header. OpenSSL's would make every command load OpenSSL, and Poco's is a slow stream.
#include <boost/beast/core/detail/base64.hpp>

namespace sandmoat {

namespace codec = boost::beast::detail::base64;

std::string to_base64(std::string_view bytes) {
  std::string text(codec::encoded_size(bytes.size()), '\0');
  codec::encode(text.data(), bytes.data(), bytes.size());
  return text;
}

std::optional<std::string> from_base64(std::string_view text) {
  std::string compact(text);
  std::erase_if(compact, [](char c) { return c == '\n' || c == '\r'; });
  if (compact.size() % 4 != 0) return std::nullopt;
  std::string bytes(codec::decoded_size(compact.size()), '\0');
  bytes.resize(codec::decode(bytes.data(), compact.data(), compact.size()).first);
  // The codec stops quietly at what it cannot read, so the result must give the text back.
  if (to_base64(bytes) != compact) return std::nullopt;
  return bytes;
}

}  // namespace sandmoat
