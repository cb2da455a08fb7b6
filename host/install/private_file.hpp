#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>

#include <sandmoat/descriptors.hpp>

namespace sandmoat::host {

enum class Placing : std::uint8_t { unless_present, replace };

/// Writes a file that only its owner can read. It gets its name once it is whole and on the disk.
inline void write_private_file(const std::string& path, std::string_view text, Placing placing) {
  std::string draft = path + ".XXXXXX";
  const Fd file(checked(::mkostemp(draft.data(), O_CLOEXEC), path));
  const auto place = placing == Placing::replace ? ::rename : ::link;
  int failure = write_all(file.get(), text);
  if (failure == 0 && (::fsync(file.get()) < 0 || place(draft.c_str(), path.c_str()) < 0)) failure = errno;
  ::unlink(draft.c_str());
  if (failure != 0 && failure != EEXIST) throw file_error(path, failure);
}

}  // namespace sandmoat::host
