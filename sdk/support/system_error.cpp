#include <system_error>

#include <sandmoat/system_error.hpp>

namespace sandmoat {

std::string errno_text(int number) { return std::generic_category().message(number); }

Error file_error(const std::string& what, int number) {
  const std::string message = what + ": " + errno_text(number);
  switch (number) {
    case ENOENT:
      return {code::not_found, message};
    case ENOSPC:
    case EDQUOT:
      return {code::no_space, message};
    case EACCES:
    case EPERM:
    case EROFS:
      return {code::forbidden, message};
    case EEXIST:
    case EISDIR:
    case ENOTDIR:
    case ENOTEMPTY:
    case ELOOP:
      return {code::conflict, message};
    case ENAMETOOLONG:
      return {code::invalid, message};
    default:
      return {code::unavailable, message};
  }
}

}  // namespace sandmoat
