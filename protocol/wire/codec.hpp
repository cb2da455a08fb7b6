#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <sandmoat/error.hpp>

/// A frame's payload: numbers as 8 bytes, low byte first; strings and lists behind their length; a struct as the
/// members that its `Members` names, in order.
namespace sandmoat::wire {

/// Specialised for each struct as `static auto of(auto& value) { return std::tie(...); }`.
template <class T>
struct Members;

template <class T>
concept Number = std::integral<T> || std::is_enum_v<T>;

inline Error malformed() { return {code::sandbox_failed, "the sandbox broke the guest protocol"}; }

class Encoder {
 public:
  explicit Encoder(std::string& out) : out_(out) {}

  template <Number T>
  void put(T value) {
    for (int shift = 0; shift < 64; shift += 8) out_ += static_cast<char>(static_cast<std::uint64_t>(value) >> shift);
  }
  void put(const std::string& text) {
    put(text.size());
    out_ += text;
  }
  template <class T>
  void put(const std::vector<T>& items) {
    put(items.size());
    for (const auto& item : items) put(item);
  }
  void put(const std::map<std::string, std::string>& items) {
    put(items.size());
    for (const auto& [key, value] : items) {
      put(key);
      put(value);
    }
  }
  template <class T>
    requires std::is_class_v<T>
  void put(const T& value) {
    if constexpr (!std::is_empty_v<T>) {
      std::apply([this](const auto&... member) { (this->put(member), ...); }, Members<T>::of(value));
    }
  }

 private:
  std::string& out_;
};

/// Never allocates ahead of the bytes that it has, so a length field cannot exhaust memory.
class Decoder {
 public:
  explicit Decoder(std::string_view in) : in_(in) {}
  [[nodiscard]] bool done() const { return in_.empty(); }

  template <std::unsigned_integral T>
  void get(T& value) {
    const std::uint64_t wide = number();
    if (wide > std::numeric_limits<T>::max()) throw malformed();
    value = static_cast<T>(wide);
  }
  template <class T>
    requires std::is_enum_v<T>
  void get(T& value) {
    const std::uint64_t wide = number();
    if (wide > static_cast<std::uint64_t>(Members<T>::last)) throw malformed();
    value = static_cast<T>(wide);
  }
  void get(std::string& text) { text = take(number()); }
  template <class T>
  void get(std::vector<T>& items) {
    for (std::uint64_t left = number(); left > 0; --left) get(items.emplace_back());
  }
  void get(std::map<std::string, std::string>& items) {
    for (std::uint64_t left = number(); left > 0; --left) {
      std::string key;
      get(key);
      get(items[key]);
    }
  }
  template <class T>
    requires std::is_class_v<T>
  void get(T& value) {
    if constexpr (!std::is_empty_v<T>) {
      std::apply([this](auto&... member) { (this->get(member), ...); }, Members<T>::of(value));
    }
  }

 private:
  std::string_view take(std::uint64_t count) {
    if (count > in_.size()) throw malformed();
    const std::string_view taken = in_.substr(0, count);
    in_.remove_prefix(count);
    return taken;
  }
  std::uint64_t number() {
    std::uint64_t value = 0;
    int shift = 0;
    for (const char byte : take(8)) {
      value |= std::uint64_t{static_cast<unsigned char>(byte)} << shift;
      shift += 8;
    }
    return value;
  }

  std::string_view in_;
};

}  // namespace sandmoat::wire
