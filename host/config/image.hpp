#pragma once

#include <cstring>
#include <filesystem>
#include <string>

#include "host/input/field.hpp"

namespace sandmoat::host {

/// A registry reference, or for what looks like a path, an absolute one. Empty if the field is absent.
inline std::string read_image(const Field& field) {
  std::string text = field.text(1024).value_or("");
  if (!field) return text;
  if (text.find_first_of("/.~") == 0 || text.ends_with(".tar") || text.ends_with(".tar.gz")) {
    return std::filesystem::absolute(field.required(field.path()));
  }
  if (text.starts_with("docker://")) text.erase(0, std::strlen("docker://"));
  constexpr const char* allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./:@[]";
  if (text.empty() || text.starts_with('-') || text.find_first_not_of(allowed) != std::string::npos) {
    field.fail("must be a reference such as python:3.12-slim, or a path that starts with / or ./");
  }
  return text;
}

}  // namespace sandmoat::host
