#include "paths.hpp"

#include <sandmoat/http_helpers.hpp>

namespace sandmoat::drive {

std::string read_path(std::string_view encoded) {
  // rclone passes `drive:.` on as it is.
  while (encoded.starts_with("/./") || encoded == "/.") encoded.remove_prefix(2);
  if (encoded.starts_with('/')) encoded.remove_prefix(1);
  if (encoded.size() > 1 && encoded.ends_with('/')) encoded.remove_suffix(1);
  std::string path = percent_decode(encoded);
  if (const std::string fault = fault_in(path); !fault.empty()) throw Error(code::invalid, "the path " + fault);
  return path;
}

}  // namespace sandmoat::drive
