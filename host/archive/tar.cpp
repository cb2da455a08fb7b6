#include "host/archive/tar.hpp"

#include <ctime>

#include <sandmoat/streams.hpp>

#include "host/archive/libarchive.hpp"

namespace sandmoat::host {
namespace {

constexpr const char* skipped_attribute = "user.sandmoat.skipped";

enum class Format : std::uint8_t { gnu, pax };

std::string reason_for_skipping(archive_entry* header) {
  const char* name = nullptr;
  const void* value = nullptr;
  std::size_t size = 0;
  ::archive_entry_xattr_reset(header);
  while (::archive_entry_xattr_next(header, &name, &value, &size) == ARCHIVE_OK) {
    if (text_or_empty(name) == skipped_attribute && size > 0) {
      return {static_cast<const char*>(value), std::min(size, tree::max_path)};
    }
  }
  return tree::special_file;
}

class Packer : public PieceReader {
 public:
  Packer(std::unique_ptr<tree::Source> entries, Format format) : entries_(std::move(entries)) {
    if (format == Format::pax) {
      require(::archive_write_set_format_pax_restricted(archive_.get()));
      require(::archive_write_set_options(archive_.get(), "hdrcharset=BINARY,xattrheader=SCHILY"));
    } else {
      require(::archive_write_set_format_gnutar(archive_.get()));
    }
    require(::archive_write_set_bytes_per_block(archive_.get(), 0));
    require(::archive_write_open(archive_.get(), this, nullptr, collect, nullptr));
  }
  // Otherwise libarchive would pad the file that it was in the middle of. Its own `archive_write_fail` leaks.
  ~Packer() override { closed_ = true; }

 protected:
  std::string next_piece() override {
    while (packed_.size() < buffer_.size() && !closed_) {
      if (const std::size_t size = in_file_ ? entries_->read(buffer_) : 0) {
        require(::archive_write_data(archive_.get(), buffer_.data(), size));
      } else if (const auto entry = entries_->next()) {
        write_header(*entry);
      } else {
        require(::archive_write_close(archive_.get()));
        closed_ = true;
      }
    }
    return std::exchange(packed_, "");
  }

 private:
  static la_ssize_t collect(archive* /*archive*/, void* self, const void* bytes, std::size_t size) {
    if (static_cast<Packer*>(self)->closed_) return -1;
    static_cast<Packer*>(self)->packed_.append(static_cast<const char*>(bytes), size);
    return static_cast<la_ssize_t>(size);
  }

  void write_header(const tree::Entry& entry) {
    const TarHeader header(::archive_entry_new(), ::archive_entry_free);
    in_file_ = entry.kind == tree::Kind::file;
    ::archive_entry_copy_pathname(header.get(), entry.path.empty() ? "." : entry.path.c_str());
    ::archive_entry_set_filetype(header.get(), in_file_ ? AE_IFREG : AE_IFDIR);
    if (entry.kind == tree::Kind::link) {
      ::archive_entry_set_filetype(header.get(), AE_IFLNK);
      ::archive_entry_copy_symlink(header.get(), entry.target.c_str());
    } else if (entry.kind == tree::Kind::other) {
      ::archive_entry_set_filetype(header.get(), AE_IFIFO);
      ::archive_entry_xattr_add_entry(header.get(), skipped_attribute, entry.target.data(), entry.target.size());
    }
    ::archive_entry_set_perm(header.get(), entry.mode);
    ::archive_entry_set_size(header.get(), static_cast<la_int64_t>(entry.size));
    ::archive_entry_set_mtime(header.get(), static_cast<time_t>(entry.modified), 0);
    require(::archive_write_header(archive_.get(), header.get()));
  }

  void require(la_ssize_t result) const { require_written(archive_.get(), result); }

  std::unique_ptr<tree::Source> entries_;
  std::string buffer_ = std::string(64 * KiB, '\0');
  std::string packed_;
  bool in_file_ = false;
  bool closed_ = false;
  Archive archive_{::archive_write_new(), ::archive_write_free};
};

class Unpacker : public tree::Source {
 public:
  Unpacker(Reader& input, std::uint64_t max_bytes)
      : input_(input, TarInput::Compression::may_be_gzip), max_bytes_(max_bytes) {}

  std::optional<tree::Entry> next() override {
    archive_entry* header = input_.next_header();
    if (header == nullptr) return std::nullopt;
    tree::Entry entry{.path = tree::normalize(text_or_empty(::archive_entry_pathname(header))),
                      .mode = static_cast<std::uint16_t>(::archive_entry_perm(header) & 0777U),
                      .modified = static_cast<std::uint64_t>(std::max<time_t>(::archive_entry_mtime(header), 1))};
    const auto type = ::archive_entry_filetype(header);
    if (const char* first = ::archive_entry_hardlink(header)) {
      entry.kind = tree::Kind::hard_link;
      entry.target = tree::normalize(first);
    } else if (type == AE_IFREG) {
      entry.size = static_cast<std::uint64_t>(::archive_entry_size(header));
    } else if (type == AE_IFDIR) {
      entry.kind = tree::Kind::folder;
    } else if (type == AE_IFLNK) {
      entry.kind = tree::Kind::link;
      entry.target = text_or_empty(::archive_entry_symlink(header)).substr(0, tree::max_path);
    } else {
      entry.kind = tree::Kind::other;
      entry.target = reason_for_skipping(header);
    }
    if (++count_ > tree::max_entries) throw Error(code::too_large, "the archive has more than 1000000 entries");
    if (entry.size > max_bytes_) {
      throw Error(code::too_large, "'" + entry.path + "' takes the copy past the run's `disk` limit");
    }
    max_bytes_ -= entry.size;
    return entry;
  }

  std::size_t read(std::span<char> buffer) override {
    return static_cast<std::size_t>(input_.require(::archive_read_data(input_.get(), buffer.data(), buffer.size())));
  }

 private:
  TarInput input_;
  std::uint64_t max_bytes_;
  std::uint64_t count_ = 0;
};

}  // namespace

extern "C" __attribute__((visibility("default"))) const TarModule sandmoat_tar{
    .version = SANDMOAT_VERSION,
    .pack = [](std::unique_ptr<tree::Source> entries) -> std::unique_ptr<Reader> {
      return std::make_unique<Packer>(std::move(entries), Format::gnu);
    },
    .pack_all = [](std::unique_ptr<tree::Source> entries) -> std::unique_ptr<Reader> {
      return std::make_unique<Packer>(std::move(entries), Format::pax);
    },
    .unpack = [](Reader& archive, std::uint64_t max_bytes) -> std::unique_ptr<tree::Source> {
      return std::make_unique<Unpacker>(archive, max_bytes);
    },
};

}  // namespace sandmoat::host
