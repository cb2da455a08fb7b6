#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <thread>

#include <sandmoat/types.hpp>

namespace sandmoat::cli {

/// A line on stderr that shows how long work is going. It appears only on a terminal, and only after a moment.
class Progress : public Interface {
 public:
  explicit Progress(std::string activity);
  ~Progress() override;

  void add(std::uint64_t bytes, std::uint64_t files);

 private:
  void show(const std::stop_token& stop);

  std::string activity_;
  std::mutex mutex_;
  std::uint64_t bytes_ = 0;
  std::uint64_t files_ = 0;
  bool shown_ = false;
  std::jthread thread_;
};

}  // namespace sandmoat::cli
