#pragma once

#include <functional>
#include <stop_token>
#include <string>
#include <vector>

#include "cache_folder.hpp"

namespace sandmoat::local {

struct Image {
  std::string root;  ///< A folder.
  Environment env;
  std::string open_parts;  ///< The file that lists what all users may write in it.
  std::string identity;    ///< As `Sandbox::image`.
  Fd in_use;               ///< It is not removed while this is open.
};

/// The images in the state folder. Hosts that share it unpack each one once between them.
class Images : public ImageCache {
 public:
  Images(const std::string& state_dir, std::vector<std::string> insecure_registries,
         std::function<void()> require_builder)
      : folder_(state_dir + "/images"),
        insecure_registries_(std::move(insecure_registries)),
        require_builder_(std::move(require_builder)) {}

  /// `image` is a registry reference, or the absolute path of a root folder, an OCI layout or an archive. With a
  /// `version`, it is an image that was added.
  [[nodiscard]] Image get(const std::string& image, const std::string& version, const Progress& progress,
                          const std::stop_token& stop) const;

  std::vector<CacheEntry> list() override;
  bool remove(const std::string& id) override;
  std::optional<std::string> identify(const std::string& image, const std::string& version) override;
  void require_builder() override { require_builder_(); }
  void copy_out(const std::string& image, const std::string& path, const Progress& progress,
                const std::stop_token& stop) override;
  void add(const std::string& image, const std::string& version, const std::string& path,
           const std::stop_token& stop) override;

 private:
  struct Workplace;

  [[nodiscard]] Image surveyed(Image image, const std::stop_token& stop) const;
  [[nodiscard]] Workplace begin_work(const std::string& image, const Progress& progress,
                                     const std::stop_token& stop) const;
  void copy_to_layout(const std::string& image, const std::string& source, const Workplace& work,
                      const Progress& progress, const std::stop_token& stop) const;
  void unpack(const std::string& image, const std::string& id, const Workplace& work,
              const std::stop_token& stop) const;

  CacheFolder folder_;
  std::vector<std::string> insecure_registries_;
  std::function<void()> require_builder_;
};

}  // namespace sandmoat::local
