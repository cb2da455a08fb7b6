#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <string>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/types.hpp>

namespace sandmoat::test {

class TemporaryFolder : public Interface {
 public:
  TemporaryFolder() {
    if (::mkdtemp(path_.data()) == nullptr) throw file_error(path_, errno);
  }
  ~TemporaryFolder() override {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }
  [[nodiscard]] Fd open(const std::string& name = "") const {
    return Fd(::open((*this / name).c_str(), O_RDONLY | O_CLOEXEC));
  }
  [[nodiscard]] std::string read(const std::string& name) const {
    return read_file(*this / name, 64 * MiB).value_or("<missing>");
  }
  void write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(*this / name).parent_path());
    std::ofstream(*this / name) << text;
  }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "sandmoat-test-XXXXXX";
};

/// "code: message" of the `Error` that `action` throws, or "no error".
inline std::string failure_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.code() + ": " + error.what();
  }
  return "no error";
}

}  // namespace sandmoat::test
