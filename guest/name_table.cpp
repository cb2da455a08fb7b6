#include "guest/name_table.hpp"

namespace sandmoat::guest {

std::uint32_t NameTable::address_of(const std::string& name, std::uint32_t network) {
  if (const auto known = by_name_.find(name); known != by_name_.end()) {
    entries_.splice(entries_.end(), entries_, known->second);
    return known->second->address;
  }
  if (entries_.size() == max_names) {
    by_name_.erase(entries_.front().name);
    by_address_.erase(entries_.front().address);
    entries_.pop_front();
  }
  // The last byte runs from 2 to 254, since programs take 0 and 255 for a network's own, and 1 is the sandbox's.
  constexpr std::uint32_t per_block = 253;
  constexpr std::uint32_t blocks = 1U << 15U;
  std::uint32_t address = 0;
  do {
    address = network | (count_ / per_block) << 8U | (count_ % per_block + 2);
    count_ = (count_ + 1) % (per_block * blocks);
  } while (by_address_.contains(address));
  const auto entry = entries_.insert(entries_.end(), {name, address});
  by_name_[entry->name] = entry;
  by_address_[address] = entry;
  return address;
}

std::optional<std::string> NameTable::name_at(std::uint32_t address) {
  const auto known = by_address_.find(address);
  if (known == by_address_.end()) return std::nullopt;
  entries_.splice(entries_.end(), entries_, known->second);
  return known->second->name;
}

}  // namespace sandmoat::guest
