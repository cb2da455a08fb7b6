#pragma once

#include <cerrno>
#include <string>
#include <string_view>

#include <sandmoat/error.hpp>

/// Failed system calls as errors.
namespace sandmoat {

std::string errno_text(int number);

/// The error for a failed system call on a file, as "`what`: No such file or directory".
Error file_error(const std::string& what, int number);

/// Returns a system call's result, or throws if it is negative. `what` is built before the call's errno is read,
/// so pass text that exists already.
template <class Result>
Result checked(Result result, std::string_view what) {
  if (result >= 0) return result;
  const int number = errno;
  throw file_error(std::string(what), number);
}

}  // namespace sandmoat
