#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <string>

namespace sandmoat::guest {

/// The addresses that names have been given. When it is full, it forgets the name that has been unused for longest. An
/// address passes to another name only after millions more, so a program that kept one reaches its host or nothing.
class NameTable {
 public:
  static constexpr std::size_t max_names = 4096;

  /// The address within the network whose first address is `network`, and which has at least 2^23 of them.
  std::uint32_t address_of(const std::string& name, std::uint32_t network);
  std::optional<std::string> name_at(std::uint32_t address);

 private:
  struct Entry {
    std::string name;
    std::uint32_t address = 0;
  };
  using Entries = std::list<Entry>;

  Entries entries_;  // The most recently used is last.
  std::map<std::string_view, Entries::iterator> by_name_;
  std::map<std::uint32_t, Entries::iterator> by_address_;
  std::uint32_t count_ = 0;
};

}  // namespace sandmoat::guest
