#pragma once

#include <charconv>
#include <optional>
#include <string>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/types.hpp>

namespace sandmoat::guest {

/// The `stat` file of a process or a thread. Its fields are numbered as in proc(5).
class ProcStat {
 public:
  /// Empty if the folder has gone.
  static std::optional<ProcStat> in(const std::string& folder) {
    ProcStat stat;
    stat.text_ = read_file(folder + "/stat", 4 * KiB).value_or("");
    stat.name_end_ = stat.text_.rfind(") ");  // The name, which is the second field, may hold any character.
    return stat.name_end_ == std::string::npos ? std::nullopt : std::optional(std::move(stat));
  }

  [[nodiscard]] std::string name() const {
    const std::size_t start = text_.find('(') + 1;
    return text_.substr(start, name_end_ - start);
  }
  [[nodiscard]] char state() const { return text_[name_end_ + 2]; }
  template <class Number>
  [[nodiscard]] Number number(int field) const {
    std::string_view rest = std::string_view(text_).substr(name_end_ + 2);
    for (int at = 3; at < field; ++at) rest.remove_prefix(rest.find(' ') + 1);
    Number value = 0;
    std::from_chars(rest.data(), rest.data() + rest.size(), value);
    return value;
  }

 private:
  std::string text_;
  std::size_t name_end_ = 0;
};

}  // namespace sandmoat::guest
