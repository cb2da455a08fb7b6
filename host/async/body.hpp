#pragma once

#include <memory>
#include <string>

#include "host/async/task.hpp"

namespace sandmoat::host {

/// Bytes that one task at a time awaits. It may be awaited on an event loop, and destroyed there, so an implementation
/// that has to block moves to a `Lane` for that. It holds no buffer while it waits.
class Body : public Interface {
 public:
  /// The next piece. It is empty only at the true end: a stream that was cut short throws.
  virtual Task<std::string> next() = 0;
};

/// A connection. One task may read while another writes.
class Duplex : public Body {
 public:
  virtual Task<> write(std::string bytes) = 0;
  virtual Task<> close_write() = 0;
};

/// For code that has a thread to block. It is a `Stream` if the body is a `Duplex`.
std::unique_ptr<Reader> blocking_reader(std::shared_ptr<Body> body);
std::unique_ptr<Stream> blocking_stream(const std::shared_ptr<Duplex>& duplex);

/// Reads on whichever thread awaits it, so it is for a `Lane` or for `block_on`. It is a `Duplex` if the reader is a
/// `Stream`.
std::unique_ptr<Body> body_of(std::shared_ptr<Reader> reader);

/// Gives `body_of` or `blocking_reader` something that its caller goes on owning.
template <class T>
std::shared_ptr<T> borrowed(T& object) {
  return {std::shared_ptr<T>(), &object};
}

}  // namespace sandmoat::host
