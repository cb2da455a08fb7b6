#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "cache_folder.hpp"
#include "disk_volumes.hpp"
#include "holder/plan.hpp"

namespace sandmoat::local {

/// The home folders that `setup` left, in the state folder. Their files belong to the sandboxes' user, since an overlay
/// can copy up only what that user owns. So a sandbox writes them, and a guard deletes them.
class Layers : public LayerCache {
 public:
  struct Parts {
    std::string state_dir;
    bool enabled = true;
    const DiskVolumes& volumes;
    std::function<std::int64_t()> agents_uid;                      ///< On the machine.
    std::function<void(const std::string& folder)> remove_folder;  ///< One that a sandbox wrote.
  };
  explicit Layers(Parts parts) : parts_(std::move(parts)), folder_(parts_.state_dir + "/layers") {}

  std::vector<CacheEntry> list() override;
  bool remove(const std::string& id) override;
  bool has(const std::string& layer) override { return parts_.enabled && folder_.has(id_of(layer)); }
  bool wants(const std::string& layer, std::int64_t size) override;
  void commit(const std::string& sandbox) override;

  /// Gives the plan the layer that `spec` names, if that is there or is to be filled. It is in use while the result is
  /// open.
  [[nodiscard]] Fd add_to(Plan& plan, const SandboxSpec& spec);
  /// Deletes what a sandbox has filled and not committed.
  void abandon(const std::string& sandbox);

  /// Whether a volume in memory can take an overlay's changes, as it can from Linux 6.6.
  static bool work_in_memory();

 private:
  [[nodiscard]] std::string id_of(const std::string& layer) const;

  Parts parts_;
  CacheFolder folder_;
  std::mutex mutex_;
  std::map<std::string, std::string> filling_;  // The layers' ids, by the names of the sandboxes.
};

}  // namespace sandmoat::local
