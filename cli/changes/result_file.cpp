#include "cli/changes/result_file.hpp"

#include <sys/stat.h>

#include <sandmoat/streams.hpp>

#include "cli/copy/report.hpp"
#include "protocol/tree/writer.hpp"

namespace sandmoat::cli {
namespace {

namespace fs = std::filesystem;

bool is_our_stdout(const struct stat& file) {
  struct stat out{};
  return ::fstat(STDOUT_FILENO, &out) == 0 && out.st_dev == file.st_dev && out.st_ino == file.st_ino;
}

}  // namespace

ResultFile::ResultFile(std::string path) : path_(std::move(path)) {
  const std::string what = "cannot write to " + (path_.empty() ? "''" : path_);
  struct stat file{};
  existed_ = ::stat(path_.c_str(), &file) == 0;
  if (!existed_ && (errno != ENOENT || path_.empty() || path_.ends_with('/'))) checked(-1, what);
  if (existed_ && is_our_stdout(file)) {
    stream_.reset(checked(::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), what));
  } else if (existed_ && !S_ISREG(file.st_mode)) {
    stream_.reset(checked(::open(path_.c_str(), O_WRONLY | O_NOCTTY | O_CLOEXEC), what));
  } else {
    target_ = fs::absolute(path_);
    while (fs::is_symlink(target_)) target_ = target_.parent_path() / fs::read_symlink(target_);
    checked(::access(target_.parent_path().c_str(), W_OK | X_OK), what);
    if (existed_) checked(::access(target_.c_str(), W_OK), what);
  }
}

void ResultFile::save(Reader& contents, const std::stop_token& stop) {
  if (stream_ && ::isatty(stream_.get()) == 1) {
    write_all(stream_.get(), printable(read_all(&contents, 256, "what would go to the terminal"), true));
  } else if (stream_) {
    for_each_piece(contents, [&](std::string_view piece) {
      throw_if_stopped(stop);
      state_ = State::partly_written;
      if (const int failure = write_all(stream_.get(), piece); failure != 0) throw file_error(path_, failure);
    });
  } else {
    replace(contents, stop);
  }
  state_ = State::saved;
}

void ResultFile::replace(Reader& contents, const std::stop_token& stop) {
  tree::Entry entry{.path = target_.filename()};
  if (struct stat old{}; ::stat(target_.c_str(), &old) == 0)
    entry.mode = static_cast<std::uint16_t>(old.st_mode & 0777U);
  tree::Writer writer(Fd(checked(::open(target_.parent_path().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC), path_)));
  writer.begin(entry);
  for_each_piece(contents, [&](std::string_view piece) {
    throw_if_stopped(stop);
    writer.write(piece);
  });
  writer.finish();
}

void ResultFile::report_if_unsaved() const {
  const State state = state_;
  if (state == State::partly_written) say(path_ + " was not written whole");
  if (state == State::untouched) {
    say(path_ + " was not written" + (existed_ && !stream_ ? "; it still holds what it held before this run" : ""));
  }
}

}  // namespace sandmoat::cli
