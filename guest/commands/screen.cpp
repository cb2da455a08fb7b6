#include "guest/commands/screen.hpp"

#include <vterm.h>

#include <algorithm>
#include <map>

#include <sandmoat/http_helpers.hpp>

namespace sandmoat::guest::commands {
namespace {

constexpr std::size_t max_scrolled = 32 * KiB;

void append_utf8(std::string& text, std::uint32_t point) {
  const unsigned more = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  text += static_cast<char>((more == 0 ? 0 : 0xff80U >> more) | point >> (6 * more));
  for (unsigned left = more; left > 0; --left) text += static_cast<char>(0x80U | (point >> (6 * (left - 1)) & 0x3fU));
}

std::string line_of(std::span<const VTermScreenCell> cells) {
  std::string line;
  for (const VTermScreenCell& cell : cells) {
    if (cell.chars[0] == UINT32_MAX) continue;  // The second half of a wide character.
    if (cell.chars[0] == 0) line += ' ';
    for (const std::uint32_t point : cell.chars) {
      if (point == 0) break;
      append_utf8(line, point);
    }
  }
  return line.erase(line.find_last_not_of(' ') + 1) + "\n";
}

}  // namespace

Screen::Screen() : terminal_(::vterm_new(rows, columns), ::vterm_free) {
  static const VTermScreenCallbacks callbacks{.sb_pushline = [](int count, const VTermScreenCell* cells, void* self) {
    static_cast<Screen*>(self)->keep(line_of({cells, static_cast<std::size_t>(count)}));
    return 1;
  }};
  ::vterm_set_utf8(terminal_.get(), 1);
  const auto send = [](const char* bytes, std::size_t size, void* self) {
    static_cast<Screen*>(self)->input.append(bytes, size);
  };
  ::vterm_output_set_callback(terminal_.get(), send, this);
  VTermScreen* screen = ::vterm_obtain_screen(terminal_.get());
  ::vterm_screen_set_callbacks(screen, &callbacks, this);
  ::vterm_screen_enable_altscreen(screen, 1);
  ::vterm_screen_reset(screen, 1);
}

void Screen::show(std::string_view bytes) { ::vterm_input_write(terminal_.get(), bytes.data(), bytes.size()); }

void Screen::press(const std::string& key) {
  static const std::map<std::string, VTermKey> named{
      {"enter", VTERM_KEY_ENTER},      {"tab", VTERM_KEY_TAB},     {"backspace", VTERM_KEY_BACKSPACE},
      {"escape", VTERM_KEY_ESCAPE},    {"up", VTERM_KEY_UP},       {"down", VTERM_KEY_DOWN},
      {"left", VTERM_KEY_LEFT},        {"right", VTERM_KEY_RIGHT}, {"delete", VTERM_KEY_DEL},
      {"home", VTERM_KEY_HOME},        {"end", VTERM_KEY_END},     {"pageup", VTERM_KEY_PAGEUP},
      {"pagedown", VTERM_KEY_PAGEDOWN}};
  const std::string name = lower(key);
  const std::int64_t function = name.starts_with('f') ? whole_number(name.substr(1)).value_or(0) : 0;
  if (named.contains(name)) {
    ::vterm_keyboard_key(terminal_.get(), named.at(name), VTERM_MOD_NONE);
  } else if (function >= 1 && function <= 12) {
    ::vterm_keyboard_key(terminal_.get(), static_cast<VTermKey>(VTERM_KEY_FUNCTION(function)), VTERM_MOD_NONE);
  } else if (name.size() == 3 && name.starts_with("c-") && name[2] >= '@' && name[2] <= 'z') {
    input += static_cast<char>(name[2] % 32);
  } else {
    std::string known;
    for (const auto& [word, value] : named) known += word + ", ";
    throw Error(code::invalid, "'" + key + "' is no key. There are " + known + "f1 to f12, and c-a to c-z");
  }
}

void Screen::keep(std::string line) {
  scrolled_bytes_ += scrolled_.emplace_back(std::move(line)).size();
  for (; scrolled_bytes_ > max_scrolled; scrolled_.pop_front(), ++dropped_) scrolled_bytes_ -= scrolled_.front().size();
}

std::string Screen::text() const {
  std::string all = dropped_ > 0 ? "[" + std::to_string(dropped_) + " earlier lines are not shown]\n" : "";
  for (const std::string& line : scrolled_) all += line;
  std::array<VTermScreenCell, columns> cells{};
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; VTermScreenCell & cell : cells) {
      ::vterm_screen_get_cell(::vterm_obtain_screen(terminal_.get()), {row, column++}, &cell);
    }
    all += line_of(cells);
  }
  return all.erase(all.find_last_not_of('\n') + 1) + "\n";
}

void Screen::forget() {
  scrolled_.clear();
  scrolled_bytes_ = dropped_ = 0;
}

}  // namespace sandmoat::guest::commands
