#include "host/archive/snapshot_tar.hpp"

#include <sys/mman.h>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/streams.hpp>

#include "host/archive/libarchive.hpp"
#include "host/archive/zstd.hpp"

namespace sandmoat::host {
namespace {

constexpr const char* manifest_name = "sandmoat-snapshot.json";
constexpr la_int64_t sandbox_uid = 1000;
constexpr la_int64_t tar_block = 512;

constexpr std::array<std::pair<snapshot::Kind, unsigned>, 5> tar_types{{{snapshot::Kind::file, AE_IFREG},
                                                                        {snapshot::Kind::folder, AE_IFDIR},
                                                                        {snapshot::Kind::link, AE_IFLNK},
                                                                        {snapshot::Kind::hard_link, AE_IFREG},
                                                                        {snapshot::Kind::pipe, AE_IFIFO}}};

// libarchive wants to be given the zeros of a hole, though it drops them unread. These take no memory.
std::string_view many_zeros() {
  constexpr std::size_t size = 1 * GiB;
  static const void* const zeros = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (zeros == MAP_FAILED) throw Error(code::internal, "the host is out of address space");
  return {static_cast<const char*>(zeros), size};
}

class SnapshotPacker : public Interface {
 public:
  explicit SnapshotPacker(const SnapshotTarModule::Sink& write) : compressor_(write) {
    require(::archive_write_set_format_pax(archive_.get()));
    require(::archive_write_set_bytes_per_block(archive_.get(), 0));
    require(::archive_write_open(archive_.get(), this, nullptr, collect, nullptr));
  }
  // Otherwise libarchive would pad the file that it was in the middle of.
  ~SnapshotPacker() override { closed_ = true; }

  void add(const snapshot::Item& item, Reader& data) {
    write_header(item);
    std::uint64_t written = 0;
    for (snapshot::DataCursor cursor(item); cursor.stretch() > 0;) {
      write_hole(cursor.offset() - written);
      const std::size_t size = data.read(std::span(buffer_).first(std::min(buffer_.size(), cursor.stretch())));
      if (size == 0) throw Error(code::invalid, "'" + item.path + "' has less data than its size");
      require(::archive_write_data(archive_.get(), buffer_.data(), size));
      written = cursor.offset() + size;
      cursor.advance(size);
    }
    write_hole(item.size - written);
  }

  void finish() {
    require(::archive_write_close(archive_.get()));
    compressor_.finish();
  }

 private:
  void write_header(const snapshot::Item& item) {
    archive_entry* header = ::archive_entry_clear(header_.get());
    ::archive_entry_copy_pathname(header, item.path.c_str());
    ::archive_entry_set_filetype(header, tar_types.at(static_cast<std::size_t>(item.kind)).second);
    ::archive_entry_set_perm(header, item.mode);
    ::archive_entry_set_uid(header, sandbox_uid);
    ::archive_entry_set_gid(header, sandbox_uid);
    ::archive_entry_set_size(header, static_cast<la_int64_t>(item.size));
    ::archive_entry_set_mtime(header, static_cast<time_t>(item.modified), item.nanoseconds);
    if (item.kind == snapshot::Kind::link) ::archive_entry_copy_symlink(header, item.target.c_str());
    if (item.kind == snapshot::Kind::hard_link) ::archive_entry_copy_hardlink(header, item.target.c_str());
    for (std::size_t index = 0; index < item.extents.size(); index += 2) {
      ::archive_entry_sparse_add_entry(header, static_cast<la_int64_t>(item.extents[index]),
                                       static_cast<la_int64_t>(item.extents[index + 1]));
    }
    // In the C locale, a name that is not ASCII gives a warning, and is written as it is with `hdrcharset=BINARY`.
    // Asking for that on every header would have GNU tar complain about each member.
    const int result = ::archive_write_header(archive_.get(), header);
    const bool kept_bytes =
        result == ARCHIVE_WARN && text_or_empty(::archive_error_string(archive_.get())).starts_with("Can't translate");
    require(kept_bytes ? ARCHIVE_OK : result);
  }

  void write_hole(std::uint64_t length) {
    while (length > 0) {
      const std::string_view zeros = many_zeros().substr(0, length);
      require(::archive_write_data(archive_.get(), zeros.data(), zeros.size()));
      length -= zeros.size();
    }
  }

  // An exception must not pass through libarchive's C frames.
  static la_ssize_t collect(archive* /*archive*/, void* context, const void* bytes, std::size_t size) {
    auto& self = *static_cast<SnapshotPacker*>(context);
    if (self.closed_ || self.failure_) return -1;
    try {
      self.compressor_.add({static_cast<const char*>(bytes), size});
      return static_cast<la_ssize_t>(size);
    } catch (...) {
      self.failure_ = std::current_exception();
      return -1;
    }
  }

  void require(la_ssize_t result) const {
    if (failure_) std::rethrow_exception(failure_);
    require_written(archive_.get(), result);
  }

  Compressor compressor_;
  std::string buffer_ = std::string(64 * KiB, '\0');
  std::exception_ptr failure_;
  bool closed_ = false;
  TarHeader header_{::archive_entry_new(), ::archive_entry_free};
  Archive archive_{::archive_write_new(), ::archive_write_free};
};

void pack_snapshot(const std::string& manifest, snapshot::Source& items, const SnapshotTarModule::Sink& write) {
  SnapshotPacker packer(write);
  StringReader text(manifest);
  const auto now = static_cast<std::uint64_t>(std::time(nullptr));
  packer.add({.path = manifest_name, .mode = 0644, .modified = now, .size = manifest.size()}, text);
  while (const auto item = items.next()) packer.add(*item, items);
  packer.finish();
}

snapshot::Item item_in(archive_entry* header) {
  snapshot::Item item{.path = tree::normalize(text_or_empty(::archive_entry_pathname(header))),
                      .kind = snapshot::Kind::skipped,
                      .mode = static_cast<std::uint16_t>(::archive_entry_perm(header)),
                      .modified = static_cast<std::uint64_t>(::archive_entry_mtime(header)),
                      .nanoseconds = static_cast<std::uint32_t>(::archive_entry_mtime_nsec(header))};
  const auto* type =
      std::ranges::find(tar_types, ::archive_entry_filetype(header), &decltype(tar_types)::value_type::second);
  if (const char* first = ::archive_entry_hardlink(header)) {
    item.kind = snapshot::Kind::hard_link;
    item.target = tree::normalize(first);
  } else if (type == tar_types.end()) {
    item.target = "a device or a socket";
  } else {
    item.kind = type->first;
    item.target = text_or_empty(::archive_entry_symlink(header));
  }
  if (item.kind != snapshot::Kind::file) return item;
  item.size = static_cast<std::uint64_t>(::archive_entry_size(header));
  ::archive_entry_sparse_reset(header);
  for (la_int64_t offset = 0, length = 0; ::archive_entry_sparse_next(header, &offset, &length) == ARCHIVE_OK;) {
    item.extents.insert(item.extents.end(), {static_cast<std::uint64_t>(offset), static_cast<std::uint64_t>(length)});
  }
  return item;
}

class SnapshotUnpacker : public SnapshotContents {
 public:
  explicit SnapshotUnpacker(Reader& tar) : input_(tar, TarInput::Compression::none), first_(next_item()) {
    if (!first_ || first_->path != manifest_name) return;
    manifest_ = read_all(this, 1, manifest_name);
    first_ = next_item();
  }

  [[nodiscard]] const std::string& manifest() const override { return manifest_; }

  std::optional<snapshot::Item> next() final {
    if (first_) return std::exchange(first_, std::nullopt);
    return ended_ ? std::nullopt : next_item();
  }

  std::size_t read(std::span<char> buffer) final {
    while (block_.empty() && cursor_.stretch() > 0) {
      const void* bytes = nullptr;
      std::size_t size = 0;
      la_int64_t offset = 0;
      const bool over = input_.require(::archive_read_data_block(input_.get(), &bytes, &size, &offset)) == ARCHIVE_EOF;
      if (over || (size > 0 && static_cast<std::uint64_t>(offset) != cursor_.offset())) {
        throw Error(code::invalid, "not a whole tar file: a file's data does not fit its header");
      }
      block_ = {static_cast<const char*>(bytes), size};
    }
    const std::size_t size = block_.copy(buffer.data(), std::min(buffer.size(), cursor_.stretch()));
    block_.remove_prefix(size);
    cursor_.advance(size);
    return size;
  }

 private:
  std::optional<snapshot::Item> next_item() {
    block_ = {};
    while (archive_entry* header = input_.next_header()) {
      snapshot::Item item = item_in(header);
      cursor_ = snapshot::DataCursor(item);
      if (!item.path.empty()) return item;  // The other is the "." of `tar -c .`.
    }
    ended_ = true;
    if (::archive_filter_bytes(input_.get(), 0) - ::archive_read_header_position(input_.get()) < tar_block) {
      throw Error(code::invalid, "not a whole tar file: it lacks the mark of its end");
    }
    return std::nullopt;
  }

  TarInput input_;
  std::string_view block_;  // In libarchive's memory.
  snapshot::DataCursor cursor_;
  bool ended_ = false;
  std::string manifest_;
  std::optional<snapshot::Item> first_;
};

}  // namespace

extern "C" __attribute__((visibility("default"))) const SnapshotTarModule sandmoat_snapshot_tar{
    .version = SANDMOAT_VERSION,
    .pack = pack_snapshot,
    .decompress = decompressed,
    .unpack = [](Reader& tar) -> std::unique_ptr<SnapshotContents> { return std::make_unique<SnapshotUnpacker>(tar); },
};

}  // namespace sandmoat::host
