#include "host/async/body.hpp"

#include <algorithm>

#include <sandmoat/streams.hpp>

#include "host/async/wait.hpp"

namespace sandmoat::host {
namespace {

class BlockingReader : public PieceReader {
 public:
  explicit BlockingReader(std::shared_ptr<Body> body) : body_(std::move(body)) {}

 protected:
  std::string next_piece() override { return block_on(body_->next()); }

 private:
  std::shared_ptr<Body> body_;
};

class BlockingStream : public Stream {
 public:
  explicit BlockingStream(const std::shared_ptr<Duplex>& duplex) : duplex_(duplex), reader_(duplex) {}

  std::size_t read(std::span<char> buffer) override { return reader_.read(buffer); }
  void write(std::string_view bytes) override { block_on(duplex_->write(std::string(bytes))); }
  void close_write() override { block_on(duplex_->close_write()); }

 private:
  std::shared_ptr<Duplex> duplex_;
  BlockingReader reader_;
};

class ReaderBody : public Body {
 public:
  explicit ReaderBody(std::shared_ptr<Reader> reader) : reader_(std::move(reader)) {}

  Task<std::string> next() override {
    // A reader that fills its pieces gets larger ones, so that a download changes threads less often, and one
    // of small files does not clear a large buffer for each.
    std::string piece(piece_size_, '\0');
    piece.resize(reader_->read(piece));
    piece_size_ =
        std::clamp<std::size_t>(piece.size() == piece_size_ ? 4 * piece_size_ : piece.size() + 1, 4 * KiB, 256 * KiB);
    co_return piece;
  }

 private:
  std::shared_ptr<Reader> reader_;
  std::size_t piece_size_ = 4 * KiB;
};

class StreamDuplex : public Duplex {
 public:
  explicit StreamDuplex(const std::shared_ptr<Stream>& stream) : stream_(stream), body_(stream) {}

  Task<std::string> next() override { return body_.next(); }
  Task<> write(std::string bytes) override { co_return stream_->write(bytes); }
  Task<> close_write() override { co_return stream_->close_write(); }

 private:
  std::shared_ptr<Stream> stream_;
  ReaderBody body_;
};

}  // namespace

std::unique_ptr<Stream> blocking_stream(const std::shared_ptr<Duplex>& duplex) {
  return std::make_unique<BlockingStream>(duplex);
}

std::unique_ptr<Reader> blocking_reader(std::shared_ptr<Body> body) {
  if (const auto duplex = std::dynamic_pointer_cast<Duplex>(body)) return blocking_stream(duplex);
  return std::make_unique<BlockingReader>(std::move(body));
}

std::unique_ptr<Body> body_of(std::shared_ptr<Reader> reader) {
  if (const auto stream = std::dynamic_pointer_cast<Stream>(reader)) return std::make_unique<StreamDuplex>(stream);
  return std::make_unique<ReaderBody>(std::move(reader));
}

}  // namespace sandmoat::host
