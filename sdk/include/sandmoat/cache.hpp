#pragma once

#include <sandmoat/runtime.hpp>

/// What a runtime keeps on its machine, so that sandboxes start quickly. Every call may block.
namespace sandmoat {

struct CacheEntry {
  std::string id;
  std::string name;       ///< For an image, its `Sandbox::image`. For a layer, its `SandboxSpec::layer`.
  std::int64_t size = 0;  ///< In bytes, or 0 if the runtime cannot tell.
  Time used_at;
  bool in_use = false;    ///< By a sandbox of any host on this machine.
  bool replaced = false;  ///< No new sandbox will get it, as with an older copy of an archive.
};

class Cache : public Interface {
 public:
  virtual std::vector<CacheEntry> list() = 0;
  /// False, with nothing removed, if it is in use or gone.
  virtual bool remove(const std::string& id) = 0;
};

/// What a runtime offers through `query` if it keeps images itself.
class ImageCache : public Cache {
 public:
  static constexpr const char* name = "image-cache/1";
  using Progress = std::function<void(std::string_view line)>;

  /// The `Sandbox::image` of a sandbox that is made now with this `SandboxSpec::image` and `image_version`. Empty if
  /// the image has yet to be fetched or added.
  virtual std::optional<std::string> identify(const std::string& image, const std::string& version) = 0;

  // The rest is for the capability "build", with which the runtime also makes sandboxes for `SandboxUse::build_image`.

  /// Throws `unsupported`, with the cause, unless this machine can build an image.
  virtual void require_builder() = 0;
  /// Writes an image, named as in `SandboxSpec::image`, to a new OCI layout at `path`.
  virtual void copy_out(const std::string& image, const std::string& path, const Progress& progress,
                        const std::stop_token& stop) = 0;
  /// Takes the OCI archive at `path` as that version of `image`, in place of any that is there. A sandbox wrote it.
  virtual void add(const std::string& image, const std::string& version, const std::string& path,
                   const std::stop_token& stop) = 0;
};

/// What a runtime offers through `query` if many sandboxes can share one copy of a home folder, which is called a
/// layer. The host fills it through a sandbox that is made for `SandboxUse::fill_layer`.
class LayerCache : public Cache {
 public:
  static constexpr const char* name = "layer-cache/1";

  virtual bool has(const std::string& layer) = 0;

  /// Whether that layer is missing, and one of `size` bytes could be made and used.
  virtual bool wants(const std::string& layer, std::int64_t size) = 0;
  /// Makes the home folder of that sandbox its layer. Nothing in the sandbox may write to it any more.
  virtual void commit(const std::string& sandbox) = 0;
};

}  // namespace sandmoat
