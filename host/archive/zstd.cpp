#include "host/archive/zstd.hpp"

#include <sandmoat/error.hpp>

namespace sandmoat::host {
namespace {

class Decompressor : public Reader {
 public:
  explicit Decompressor(std::unique_ptr<Reader> input) : input_(std::move(input)) {}

  std::size_t read(std::span<char> buffer) override {
    ZSTD_outBuffer output{buffer.data(), buffer.size(), 0};
    while (output.pos == 0 && !ended_) {
      const std::size_t result = ::ZSTD_decompressStream(context_.get(), &output, &waiting_);
      if (::ZSTD_isError(result) != 0) throw damaged(::ZSTD_getErrorName(result));
      ended_ = result == 0;
      if (ended_ || output.pos > 0 || waiting_.pos < waiting_.size) continue;
      waiting_ = {buffer_.data(), input_->read(buffer_), 0};
      if (waiting_.size == 0) throw damaged("it is cut short");
    }
    return output.pos;
  }

 private:
  static Error damaged(const std::string& cause) { return {code::conflict, "its stored file is damaged: " + cause}; }

  std::unique_ptr<Reader> input_;
  std::unique_ptr<ZSTD_DCtx, std::size_t (*)(ZSTD_DCtx*)> context_{::ZSTD_createDCtx(), ::ZSTD_freeDCtx};
  std::string buffer_ = std::string(256 * KiB, '\0');
  ZSTD_inBuffer waiting_{};
  bool ended_ = false;
};

}  // namespace

Compressor::Compressor(std::function<void(std::string_view)> write) : write_(std::move(write)) {
  ::ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_checksumFlag, 1);
}

void Compressor::compress(std::string_view bytes, ZSTD_EndDirective directive) {
  ZSTD_inBuffer input{bytes.data(), bytes.size(), 0};
  for (bool more = true; more;) {
    ZSTD_outBuffer output{buffer_.data(), buffer_.size(), 0};
    const std::size_t left = ::ZSTD_compressStream2(context_.get(), &output, &input, directive);
    if (::ZSTD_isError(left) != 0) throw Error(code::internal, std::string("zstd: ") + ::ZSTD_getErrorName(left));
    if (output.pos > 0) write_({buffer_.data(), output.pos});
    more = directive == ZSTD_e_end ? left > 0 : input.pos < input.size;
  }
}

std::unique_ptr<Reader> decompressed(std::unique_ptr<Reader> input) {
  return std::make_unique<Decompressor>(std::move(input));
}

}  // namespace sandmoat::host
