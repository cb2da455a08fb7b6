#pragma once

#include <string>
#include <string_view>
#include <vector>

/// Each target takes any bytes, and throws `std::logic_error` if what it made of them breaks a promise. libFuzzer
/// drives them under scripts/fuzz, and seeded mutations of their samples do in the unit tests.
namespace sandmoat::fuzz {

struct Target {
  std::string name;
  bool (*run)(std::string_view bytes);  ///< Returns whether the bytes were accepted.
  std::vector<std::string> samples;     ///< All are.
};

const std::vector<Target>& targets();

}  // namespace sandmoat::fuzz
