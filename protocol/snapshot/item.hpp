#pragma once

#include <array>
#include <optional>

#include "protocol/tree/entry.hpp"

/// The exact contents of a sandbox's workspace and home folder, on their way into or out of a snapshot.
namespace sandmoat::snapshot {

/// The folders that a snapshot holds, by the names that they have in it.
struct Root {
  const char* name;
  const char* path;
};
inline constexpr std::array roots{Root{"workspace", "/workspace"}, Root{"home", "/home/agent"}};

inline constexpr std::uint64_t max_items = 10'000'000;
inline constexpr std::size_t max_extents = 65'536;
/// The most that the sizes of the files may add up to, with their holes.
inline constexpr std::uint64_t max_apparent_size = std::uint64_t{256} * 1024 * GiB;

/// `skipped` stands for something that cannot be saved. It is reported, and is no part of the snapshot.
enum class Kind : std::uint8_t { file, folder, link, hard_link, pipe, skipped };

struct Item {
  std::string path;  ///< It starts with the name of a root.
  Kind kind = Kind::file;
  std::uint16_t mode = 0;
  std::uint64_t modified = 0;  ///< Unix seconds, in two's complement.
  std::uint32_t nanoseconds = 0;
  std::uint64_t size = 0;
  /// For a file with holes: the offset and the length of each stretch of data, in order. Otherwise empty.
  std::vector<std::uint64_t> extents;
  std::string target;  ///< Of a link; the earlier path of a hard link; why it was `skipped`.

  /// How many bytes of contents go with it.
  [[nodiscard]] std::uint64_t data_size() const;
};

/// Items in the order of a walk: a folder is followed by all that is beneath it. `read` gives the data of the file that
/// `next` returned last, without its holes.
class Source : public Reader {
 public:
  virtual std::optional<Item> next() = 0;
};

/// Where each byte of a file's data belongs in the file.
class DataCursor {
 public:
  DataCursor() = default;
  explicit DataCursor(const Item& file);

  [[nodiscard]] std::uint64_t offset() const { return extents_.at(index_) + done_; }
  /// How many bytes follow `offset` without a hole. 0 at the end of the data.
  [[nodiscard]] std::uint64_t stretch() const { return index_ < extents_.size() ? extents_[index_ + 1] - done_ : 0; }
  void advance(std::uint64_t count);

 private:
  std::vector<std::uint64_t> extents_;
  std::size_t index_ = 0;
  std::uint64_t done_ = 0;  // Of the extent at `index_`.
};

/// The path that an item has in a sandbox.
std::string path_in_sandbox(const std::string& path);

}  // namespace sandmoat::snapshot
