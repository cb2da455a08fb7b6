#include "cli/copy/local_folder.hpp"

#include <sandmoat/streams.hpp>

#include "cli/copy/report.hpp"
#include "protocol/tree/writer.hpp"

namespace sandmoat::cli {

Fd open_local_folder(const std::string& path) {
  const std::string what = "cannot write to " + (path.empty() ? "''" : path);
  require_outside_git(path);
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) throw file_error(what, error.value());
  checked(::access(path.c_str(), W_OK | X_OK), what);
  return Fd(checked(::open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC), what));
}

void LocalFolder::add(const tree::Entry& entry, Reader& contents, const std::string& origin) {
  if (entry.kind == tree::Kind::link && links_) {
    links_->hold(entry);
    link_origins_[entry.path] = origin;
  } else if (entry.kind != tree::Kind::file && entry.kind != tree::Kind::folder) {
    const std::string reason = entry.kind == tree::Kind::other ? entry.target : "a link";
    if (tree::is_unreadable(entry)) ++lost_;
    skipped_.push_back(quote(origin) + ": " + printable(reason));
  } else if (write(entry, contents) && links_) {
    links_->note(entry);
  }
}

bool LocalFolder::write(const tree::Entry& entry, Reader& contents) {
  tree::Writer writer(Fd(checked(::fcntl(folder_.get(), F_DUPFD_CLOEXEC, 0), "dup")));
  bool sound = true;
  const auto attempt = [&](const auto& step) {
    try {
      if (sound) step();
    } catch (const Error& error) {
      sound = false;
      ++lost_;
      if (failures_.empty() || failures_.back() != error.what()) failures_.emplace_back(error.what());
    }
  };
  attempt([&] { guard_.check(entry.path); });
  attempt([&] { writer.begin(entry); });
  for_each_piece(contents, [&](std::string_view piece) { attempt([&] { writer.write(piece); }); });
  attempt([&] { writer.finish(); });
  return sound;
}

void LocalFolder::finish() {
  if (links_) {
    StringReader nothing("");
    links_->settle(
        [&](const tree::Entry& link) { return write(link, nothing); },
        [&](const tree::Entry& link) {
          skipped_.push_back(quote(link_origins_.at(link.path)) + ": a link that leads out of what is copied");
        });
  }
  guard_.finish();
  for (std::size_t i = 0; i < std::min(skipped_.size(), max_named); ++i) say("not copied: " + skipped_[i]);
  if (skipped_.size() > max_named) say("not copied: " + std::to_string(skipped_.size() - max_named) + " more");
  if (lost_ > 0)
    throw Error(code::conflict, listed(std::to_string(lost_) + " of the files could not be saved", failures_));
}

}  // namespace sandmoat::cli
