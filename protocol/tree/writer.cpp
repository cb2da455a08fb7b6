#include "protocol/tree/writer.hpp"

#include <sys/stat.h>

#include <cstdio>

#include <sandmoat/random.hpp>
#include <sandmoat/streams.hpp>

namespace sandmoat::tree {
namespace {

std::string temporary_name() { return random_name(".sandmoat-"); }

}  // namespace

Error change_error(const std::string& path, int number) {
  const Error error = file_error(path, number);
  return {error.code() == code::unavailable ? code::conflict : error.code(), error.what()};
}

void Writer::begin(const Entry& entry) {
  finish();
  Place place = locate(root(), entry.path, true);
  if (entry.kind == Kind::folder) {
    make_folder(place, entry.mode);
    open_folder(root(), entry.path, true);
  } else {
    begin_at(std::move(place), entry, entry.kind == Kind::hard_link ? locate(root(), entry.target) : Place());
  }
}

void Writer::make_folder(const Place& place, unsigned mode) {
  ::mkdirat(place.folder.get(), place.name.c_str(), (mode & 0755U) | 0700U);
}

void Writer::begin_at(Place place, const Entry& entry, const Place& first) {
  entry_ = entry;
  place_ = std::move(place);
  if (place_.name == ".") throw Error(code::invalid, "a file needs a name");
  const int folder = place_.folder.get();
  const std::string temporary = temporary_name();
  if (entry.kind == Kind::file) {
    const mode_t mode = written_mode(entry.mode);
    file_.reset(::openat(folder, ".", O_WRONLY | O_TMPFILE | O_CLOEXEC, mode));
    if (file_) return;
    file_.reset(
        checked(::openat(folder, temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode), entry.path));
  } else if (entry.kind == Kind::link) {
    checked(::symlinkat(entry.target.c_str(), folder, temporary.c_str()), entry.path);
  } else if (entry.kind == Kind::hard_link) {
    if (::linkat(first.folder.get(), first.name.c_str(), folder, temporary.c_str(), 0) < 0) {
      throw change_error(entry.path, errno);
    }
  } else {
    throw Error(code::invalid, "cannot copy '" + entry.path + "': " + entry.target);
  }
  temporary_ = temporary;
}

void Writer::set_mode(unsigned mode) { checked(::fchmod(file_.get(), mode), entry_.path); }

void Writer::write(std::string_view bytes) {
  if (const int failure = write_all(file_.get(), bytes); failure != 0) throw file_error(entry_.path, failure);
}

void Writer::finish() {
  for (bool more = true; more;) more = finish_part();
}

bool Writer::finish_part() {
  const int folder = place_.folder.get();
  if (file_ && temporary_.empty()) {
    // Only a rename can replace a file in one step, so the new one needs a name first.
    const std::string temporary = temporary_name();
    const std::string unnamed = "/proc/self/fd/" + std::to_string(file_.get());
    checked(::linkat(AT_FDCWD, unnamed.c_str(), folder, temporary.c_str(), AT_SYMLINK_FOLLOW), entry_.path);
    temporary_ = temporary;
  }
  if (temporary_.empty()) return false;
  if (file_ && entry_.modified != 0) {
    const timespec time{.tv_sec = static_cast<time_t>(entry_.modified), .tv_nsec = 0};
    const std::array<timespec, 2> times{time, time};
    ::futimens(file_.get(), times.data());
  }
  if (file_) checked(::close(file_.release()), entry_.path);
  if (::renameat(folder, temporary_.c_str(), folder, place_.name.c_str()) < 0) throw change_error(entry_.path, errno);
  // Renaming one hard link onto another of the same file leaves both names.
  if (entry_.kind == Kind::hard_link) discard();
  temporary_.clear();
  return false;
}

void Writer::add(const Entry& entry, Reader& contents) {
  begin(entry);
  if (entry.kind == Kind::file) for_each_piece(contents, [&](std::string_view piece) { write(piece); });
  finish();
}

void Writer::discard() {
  if (!temporary_.empty()) ::unlinkat(place_.folder.get(), temporary_.c_str(), 0);
}

}  // namespace sandmoat::tree
