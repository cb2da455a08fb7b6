#include "cli/copy/standard_streams.hpp"

#include <csignal>

#include <sandmoat/streams.hpp>

namespace sandmoat::cli {
namespace {

// Stdin. Its start is kept, so that an upload which has got no further can be made again.
class RewindableStdin : public Reader {
 public:
  std::size_t read(std::span<char> buffer) override {
    const bool replays = offset_ < start_.size();
    const std::size_t size = replays ? start_.copy(buffer.data(), buffer.size(), offset_) : input_.read(buffer);
    offset_ += size;
    if (!replays && offset_ <= kept) start_.append(buffer.data(), size);
    return size;
  }

  void rewind() {
    if (offset_ > kept) throw Error(code::conflict, "the upload broke off, and stdin cannot be read again past 8MiB");
    offset_ = 0;
  }

 private:
  static constexpr std::size_t kept = 8 * MiB;

  FdReader input_{STDIN_FILENO, "stdin"};
  std::string start_;
  std::size_t offset_ = 0;
};

}  // namespace

void put_stdin(const Client& client, const std::string& target) {
  RewindableStdin input;
  const auto upload = [&] {
    input.rewind();
    static_cast<void>(client.send({"PUT", target, {}, &input}));
  };
  client.retry(upload, {});
}

void copy_to_stdout(Reader& contents) {
  for_each_piece(contents, [](std::string_view piece) {
    const int failure = write_all(STDOUT_FILENO, piece);
    if (failure == EPIPE) ::_exit(128 + SIGPIPE);
    if (failure != 0) throw file_error("cannot write to stdout", failure);
  });
}

}  // namespace sandmoat::cli
