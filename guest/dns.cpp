// The layout is that of RFC 1035, section 4.1.
#include "guest/dns.hpp"

#include <sandmoat/text.hpp>

namespace sandmoat::guest::dns {
namespace {

constexpr std::size_t header_size = 12;
constexpr std::size_t max_label = 63;
constexpr std::size_t max_name = 253;
constexpr std::uint32_t type_ipv4 = 1;
constexpr std::uint32_t class_internet = 1;
constexpr std::uint32_t is_answer = 0x8000;
constexpr std::uint32_t operation = 0x7800;
constexpr std::uint32_t recursion_desired = 0x0100;
constexpr std::uint32_t recursion_available = 0x0080;
constexpr std::uint32_t name_of_the_question = 0xc000 | header_size;
// A program that asks again soon keeps its name among those that the guest remembers.
constexpr std::uint32_t seconds_to_live = 5;

std::uint32_t word_at(std::string_view bytes, std::size_t offset) {
  const auto byte = [&](std::size_t index) { return std::uint32_t{static_cast<unsigned char>(bytes.at(index))}; };
  return byte(offset) << 8U | byte(offset + 1);
}

void append_words(std::string& bytes, std::initializer_list<std::uint32_t> words) {
  for (const std::uint32_t word : words) bytes += {static_cast<char>(word >> 8U), static_cast<char>(word)};
}

}  // namespace

std::optional<Query> read_query(std::string_view packet) {
  if (packet.size() < header_size || (word_at(packet, 2) & (is_answer | operation)) != 0 || word_at(packet, 4) != 1) {
    return std::nullopt;
  }
  Query query;
  bool is_hostname = true;
  std::size_t offset = header_size;
  while (offset < packet.size() && packet[offset] != '\0') {
    const std::size_t size = static_cast<unsigned char>(packet[offset]);
    if (size > max_label) return std::nullopt;
    const std::string label = lower(packet.substr(offset + 1, size));
    is_hostname = is_hostname && label.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") == std::string::npos;
    query.name += query.name.empty() ? label : "." + label;
    offset += 1 + size;
    if (offset > header_size + max_name + 1) return std::nullopt;
  }
  const std::size_t end = offset + 5;  // The name's last byte, the type and the class.
  if (end > packet.size()) return std::nullopt;
  if (!is_hostname) query.name.clear();
  query.wants_ipv4 = word_at(packet, offset + 1) == type_ipv4 && word_at(packet, offset + 3) == class_internet;
  query.asked = packet.substr(0, end);
  return query;
}

std::string answer(const Query& query, Status status, std::optional<std::uint32_t> address) {
  const std::uint32_t flags = is_answer | recursion_available | (word_at(query.asked, 2) & recursion_desired);
  std::string packet = query.asked.substr(0, 2);
  append_words(packet, {flags | static_cast<std::uint32_t>(status), 1, address ? 1U : 0U, 0, 0});
  packet.append(query.asked, header_size);
  if (address) {
    append_words(packet, {name_of_the_question, type_ipv4, class_internet, 0, seconds_to_live});
    append_words(packet, {sizeof *address, *address >> 16U, *address & 0xffffU});
  }
  return packet;
}

}  // namespace sandmoat::guest::dns
