#pragma once

#include <functional>
#include <optional>
#include <string>

#include <sandmoat/plugin.hpp>

namespace sandmoat::core {

/// Stands in for anything that a plugin throws and that is no `std::exception`.
inline Error unknown_exception() { return {code::internal, "a plugin threw something that is not an exception"}; }

/// What `step` throws, if anything.
inline std::optional<Error> error_from(const std::function<void()>& step) {
  try {
    step();
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  } catch (const std::exception& error) {
    return Error(code::internal, error.what());
  } catch (...) {
    return unknown_exception();
  }
}

/// False, with the cause in the log, if `step` throws.
inline bool attempt(Host& host, const std::string& subject, const std::function<void()>& step,
                    LogLevel level = LogLevel::warning) {
  const auto error = error_from(step);
  if (error) host.log(level, subject + ": " + error->what());
  return !error;
}

/// Whether a store that threw this may yet take the same write: it is down, slow or full.
inline bool is_transient(const Error& error) {
  return error.code() == code::unavailable || error.code() == code::no_space;
}

inline Error store_is_stalled() { return {code::unavailable, "the store has not answered an earlier write"}; }

}  // namespace sandmoat::core
