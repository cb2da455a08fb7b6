#pragma once

#include <deque>
#include <memory>
#include <string>

#include <sandmoat/types.hpp>

struct VTerm;

namespace sandmoat::guest::commands {

/// What a person would see on a terminal, by libvterm.
class Screen : public Interface {
 public:
  static constexpr int rows = 40;
  static constexpr int columns = 160;

  Screen();

  /// Takes a program's output.
  void show(std::string_view bytes);
  /// Presses a key such as Enter, Up, F1 or C-c. Throws for another name.
  void press(const std::string& key);
  /// The lines that have scrolled off since `forget`, and then the screen.
  [[nodiscard]] std::string text() const;
  void forget();

  std::string input;  ///< For the program: keys, and the answers to its questions.

 private:
  void keep(std::string line);

  std::unique_ptr<VTerm, void (*)(VTerm*)> terminal_;
  std::deque<std::string> scrolled_;
  std::size_t scrolled_bytes_ = 0;
  std::size_t dropped_ = 0;
};

}  // namespace sandmoat::guest::commands
