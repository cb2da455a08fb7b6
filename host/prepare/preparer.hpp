#pragma once

#include "host/async/workers.hpp"
#include "host/prepare/build_inputs.hpp"
#include "host/prepare/setups.hpp"
#include "host/prepare/store_lock.hpp"

namespace sandmoat::host {

/// Prepares templates, as core/prepared.hpp describes. Callers in this host who want the same work share one job, and
/// hosts that share a store take turns, so each finds what the one before it has made.
class Preparer {
 public:
  struct Parts {
    std::string host_id;
    Setups::Parts setups;
    Workers& workers;
    FolderReader read_folder;
  };

  struct Request {
    std::string template_name;
    core::Template base;
    /// Where the runtime cannot tell in advance: the `Sandbox::image` that a sandbox of the template turned out to
    /// have.
    std::optional<std::string> image;
    bool again = false;   ///< What is cached is made anew.
    ProgressLine steps;   ///< Told of each step. By default they go to the log.
    ProgressLine output;  ///< Told of each line that a script or a build prints.
  };

  explicit Preparer(Parts parts);

  /// As `core::Workloads::prepare`.
  core::PendingPreparation begin(Request request);
  core::PendingPreparation begin_for_pool(const std::string& template_name, const core::Template& base);

  /// Fetches the template's image or prepares the template, whichever it needs, and waits for that.
  core::Prepared complete(const Request& request, const std::stop_token& stop);

  /// Gives a new sandbox what its template's `setup` left.
  void install(const Sandbox& sandbox, const core::Template& base, const core::Prepared& prepared, GuestClient& guest,
               const std::stop_token& stop);

  /// What a sandbox of the template would start from now. Each is empty if there is none, or it has yet to be made.
  struct Cached {
    std::string image;  ///< As in `Sandbox`.
    std::string setup;
  };
  Cached cached_for(const core::Template& base);

  Setups& setups() { return setups_; }

  /// Breaks off all work, for good.
  void stop() { stopping_.request_stop(); }

 private:
  // A request, with what has been read of its Containerfile.
  struct Recipe {
    Request request;
    std::shared_ptr<const BuildInputs> inputs;
    std::string image_version;
  };

  struct PoolAnswer {
    std::string question;
    core::PendingPreparation pending;
    Time good_until;
    bool has_failed = false;
  };

  [[nodiscard]] Recipe recipe_for(Request request) const;
  [[nodiscard]] std::optional<std::string> image_of(const Recipe& recipe) const;
  std::optional<core::Prepared> find(const Recipe& recipe);
  core::PendingPreparation start_job(Recipe recipe);
  core::Prepared perform(const Recipe& recipe);
  void build_image(const Recipe& recipe);
  std::string run_setup(const Recipe& recipe);
  [[nodiscard]] ScopeGuard take_turn(const std::string& name, const Recipe& recipe) const;
  [[nodiscard]] Host& host() const { return parts_.setups.running.host; }

  Parts parts_;
  ImageCache* images_;
  Setups setups_;
  std::stop_source stopping_;
  std::mutex mutex_;
  std::map<std::string, core::PendingPreparation> jobs_;  // By a digest of what they make.
  std::map<std::string, PoolAnswer> pool_answers_;        // By the template's name.
};

}  // namespace sandmoat::host
