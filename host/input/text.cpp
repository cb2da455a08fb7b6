#include "host/input/text.hpp"

#include <algorithm>
#include <charconv>

#include <sandmoat/error.hpp>

namespace sandmoat::host {

std::string quote(std::string_view text) {
  constexpr std::size_t longest = 200;
  return "'" + printable(text.substr(0, longest)) + (text.size() > longest ? "...'" : "'");
}

std::size_t unfinished_utf8(std::string_view text) {
  for (std::size_t back = 1; back <= 3 && back <= text.size(); ++back) {
    const char byte = text[text.size() - back];
    if ((static_cast<unsigned char>(byte) & 0xc0U) != 0x80U) return wire::utf8_length(byte) > back ? back : 0;
  }
  return 0;
}

bool is_dns_label(std::string_view text) {
  return !text.empty() && text.size() <= 63 && text.front() != '-' && text.back() != '-' &&
         text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string_view::npos;
}

}  // namespace sandmoat::host
