#include "guest/cgroup.hpp"

#include <charconv>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/types.hpp>

namespace sandmoat::guest::cgroup {
namespace {

// The number that follows `label` in a file.
std::uint64_t number_in(const std::string& file, std::string_view label = "") {
  const std::string text = read_file("/sys/fs/cgroup/" + file, 64 * KiB).value_or("");
  const std::size_t start = text.find(label);
  std::uint64_t value = 0;
  if (start != std::string::npos) std::from_chars(text.data() + start + label.size(), text.data() + text.size(), value);
  return value;
}

}  // namespace

std::uint64_t cpu_milliseconds() {
  return number_in("cpu.stat", "usage_usec ") / 1000 + number_in("cpuacct/cpuacct.usage") / 1'000'000;
}

std::uint64_t memory_peak() { return number_in("memory.peak") + number_in("memory/memory.max_usage_in_bytes"); }

std::uint64_t memory_kills() {
  return number_in("memory.events", "\noom_kill ") + number_in("memory/memory.oom_control", "\noom_kill ");
}

}  // namespace sandmoat::guest::cgroup
