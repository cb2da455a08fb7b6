#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <string>

#include "host/input/field.hpp"

namespace sandmoat::host {

/// `text` without its `docker://`. Empty unless it could be a registry's name for an image.
inline std::optional<std::string> image_reference(std::string text) {
  if (text.starts_with("docker://")) text.erase(0, std::strlen("docker://"));
  constexpr const char* allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./:@[]";
  if (text.empty() || text.find_first_of("-/.") == 0 || text.find_first_not_of(allowed) != std::string::npos) {
    return std::nullopt;
  }
  return text;
}

/// By its name, which may have a word before or after it, as in Dockerfile.dev.
inline bool is_containerfile(const std::string& path) {
  const std::string name = std::filesystem::path(path).filename();
  return !name.ends_with(".tar") && !name.ends_with(".tar.gz") &&
         std::ranges::any_of(std::array{"Containerfile", "Dockerfile"}, [&](const std::string& word) {
           return name == word || name.starts_with(word + ".") || name.ends_with("." + word);
         });
}

/// A registry reference, or for what looks like a path, an absolute one. Empty if the field is absent.
inline std::string read_image(const Field& field) {
  std::string text = field.text(1024).value_or("");
  if (!field) return text;
  if (is_containerfile(text)) return std::filesystem::absolute(field.required(field.path())).lexically_normal();
  if (text.find_first_of("/.~") == 0 || text.ends_with(".tar") || text.ends_with(".tar.gz")) {
    return std::filesystem::absolute(field.required(field.path()));
  }
  if (auto reference = image_reference(text)) return std::move(*reference);
  field.fail("must be a reference such as python:3.12-slim, or a path that starts with / or ./");
}

}  // namespace sandmoat::host
