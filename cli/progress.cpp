#include "cli/progress.hpp"

#include <chrono>
#include <condition_variable>

#include "cli/terminal.hpp"
#include "cli/text.hpp"

namespace sandmoat::cli {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view clear_line = "\r\x1b[K";

}  // namespace

Progress::Progress(std::string activity) : activity_(std::move(activity)) {
  if (::isatty(STDERR_FILENO) == 1) thread_ = std::jthread([this](const std::stop_token& stop) { show(stop); });
}

Progress::~Progress() {
  thread_ = {};
  if (shown_) write_all(STDERR_FILENO, clear_line);
}

void Progress::add(std::uint64_t bytes, std::uint64_t files) {
  const std::scoped_lock lock(mutex_);
  bytes_ += bytes;
  files_ += files;
}

void Progress::show(const std::stop_token& stop) {
  const auto began = std::chrono::steady_clock::now();
  std::condition_variable_any never;
  std::unique_lock lock(mutex_);
  while (!never.wait_for(lock, stop, 300ms, [&] { return stop.stop_requested(); })) {
    const auto taken = std::chrono::floor<std::chrono::seconds>(std::chrono::steady_clock::now() - began);
    std::string line = "sandmoat: " + printable(activity_) + ", " + format_duration(taken);
    if (files_ > 0) {
      line += ", " + std::to_string(files_) + (files_ == 1 ? " file, " : " files, ") +
              format_size(static_cast<std::int64_t>(bytes_));
    }
    // A line that wraps could not be written over.
    line = line.substr(0, static_cast<std::size_t>(terminal_size().columns) - 1);
    write_all(STDERR_FILENO, std::string(clear_line) + line.substr(0, line.size() - unfinished_utf8(line)));
    shown_ = true;
  }
}

}  // namespace sandmoat::cli
