#pragma once

#include <sandmoat/streams.hpp>

#include "cli/copy/report.hpp"
#include "cli/progress.hpp"

namespace sandmoat::cli {

/// Passes on what is read, and adds its size to a progress line. Throws once `stop` has fired.
class CountingReader : public Reader {
 public:
  CountingReader(Reader& source, Progress& progress, std::stop_token stop = {})
      : source_(source), progress_(progress), stop_(std::move(stop)) {}

  std::size_t read(std::span<char> buffer) override {
    throw_if_stopped(stop_);
    const std::size_t size = source_.read(buffer);
    progress_.add(size, 0);
    return size;
  }

 private:
  Reader& source_;
  Progress& progress_;
  std::stop_token stop_;
};

}  // namespace sandmoat::cli
