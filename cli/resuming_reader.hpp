#pragma once

#include "cli/client.hpp"

namespace sandmoat::cli {

/// Reads a stream of the API, and opens it again where it was when the connection breaks. A subclass says how to ask
/// for the rest, and how to tell the true end: a proxy can end a response cleanly although more was to come.
class ResumingReader : public Reader {
 public:
  std::size_t read(std::span<char> buffer) final;

 protected:
  ResumingReader(const Client& client, std::stop_token stop, RetryPolicy policy)
      : client_(client), stop_(std::move(stop)), policy_(policy) {}

  /// Asks for what follows the bytes that have been read. Null stands for an empty body.
  virtual std::unique_ptr<Reader> open() = 0;
  /// Called when a body has ended cleanly. If it returns false, the next body is opened at once. If it throws
  /// `unavailable`, that counts as a broken connection, which is retried after a pause and not for ever.
  virtual bool is_complete() = 0;

  [[nodiscard]] const Client& client() const { return client_; }
  [[nodiscard]] const std::stop_token& stop_token() const { return stop_; }
  /// How many bytes have been read, from all bodies together.
  [[nodiscard]] std::uint64_t offset() const { return offset_; }

 private:
  std::size_t read_without_retry(std::span<char> buffer);

  const Client& client_;
  std::stop_token stop_;
  RetryPolicy policy_;
  std::unique_ptr<Reader> body_;
  std::uint64_t offset_ = 0;
  bool complete_ = false;
};

}  // namespace sandmoat::cli
