#pragma once

#include <sandmoat/cache.hpp>

#include "host/kept/snapshots.hpp"
#include "host/prepare/own_run.hpp"

namespace sandmoat::host {

inline constexpr const char* setup_kind = "setup";

/// What the templates' `setup` scripts left. Each result is kept in the form of a snapshot that belongs to no project,
/// under a name that is a digest of all that went into it. Where the runtime has a `LayerCache`, the home folder is
/// also unpacked there once, so that a sandbox need not be given a copy. Every call may block.
class Setups {
 public:
  struct Parts {
    OwnRun::Parts running;
    Runtime& runtime;
    Kept& kept;
    const core::CurrentPolicy& policy;
    std::string config_file;
  };

  explicit Setups(Parts parts) : parts_(std::move(parts)), layers_(offered_by<LayerCache>(parts_.runtime)) {}

  /// The name of the results of a template. `image` is its `Sandbox::image`, or as much of that as is known.
  [[nodiscard]] std::string name_for(const core::Template& base, const std::string& image) const;

  /// The newest result of that name. With `image`, it must have been made on that one.
  [[nodiscard]] std::optional<Snapshot> find(const std::string& name, const std::optional<std::string>& image) const;

  /// Throws if it is gone.
  [[nodiscard]] Snapshot get(const std::string& id) const;

  /// Runs the scripts. The template's earlier results expire.
  Snapshot make(const std::string& name, const std::string& template_name, const core::OwnSandbox& sandbox,
                const ProgressLine& steps, const ProgressLine& output, const std::stop_token& stop);

  [[nodiscard]] bool wants_layer(const Snapshot& result);

  /// If this fails, it is logged and not tried again. Sandboxes then get copies.
  void make_layer(const Snapshot& result, const std::string& template_name, core::OwnSandbox sandbox,
                  const std::stop_token& stop);

  /// Gives a new sandbox what its layer lacks of the result.
  void install(const Snapshot& result, const Sandbox& sandbox, GuestClient& guest, const std::stop_token& stop) const;

  /// Every result, newest first.
  [[nodiscard]] std::vector<Snapshot> list() const;

  /// Deletes the layers that no sandbox uses, and whose results are gone or replaced.
  void drop_stale_layers();

 private:
  void expire_earlier(const Snapshot& newest) const;
  /// `root` is one of `snapshot::roots`, or empty for all of them.
  void restore(const Snapshot& result, std::string_view root, GuestClient& guest, const std::stop_token& stop) const;

  Parts parts_;
  LayerCache* layers_;
  std::mutex mutex_;
  std::set<std::string> without_layer_;  // The ids of the results whose layers could not be made.
};

}  // namespace sandmoat::host
