#pragma once

#include <functional>
#include <stop_token>
#include <string>
#include <vector>

#include <sandmoat/plugin.hpp>

namespace sandmoat::local {

struct Image {
  std::string root;  ///< A folder.
  Environment env;
  std::string open_parts;  ///< The file that lists what all users may write in it.
};

/// The images in the state folder. Hosts that share it unpack each one once between them.
class Images {
 public:
  using Progress = std::function<void(std::string_view)>;

  Images(const std::string& state_dir, std::vector<std::string> insecure_registries)
      : folder_(state_dir + "/images"), insecure_registries_(std::move(insecure_registries)) {}

  /// `name` is a registry reference, or the absolute path of a root folder, an OCI layout or an archive.
  [[nodiscard]] Image get(const std::string& name, const Progress& progress, const std::stop_token& stop) const;

 private:
  [[nodiscard]] Image surveyed(Image image, const std::stop_token& stop) const;
  void unpack(const std::string& name, const std::string& into, const Progress& progress,
              const std::stop_token& stop) const;

  std::string folder_;
  std::vector<std::string> insecure_registries_;
};

}  // namespace sandmoat::local
