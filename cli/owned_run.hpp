#pragma once

#include "cli/client.hpp"

namespace sandmoat::cli {

/// A run that this command made. It is ended when this is destroyed, unless it has been kept.
class OwnedRun : public Interface {
 public:
  OwnedRun(const Client& client, const Json& request);
  ~OwnedRun() override { end(); }

  [[nodiscard]] std::string id() const { return record_.at("id"); }
  [[nodiscard]] std::string harness() const { return record_.at("harness"); }
  [[nodiscard]] const Json& first_record() const { return record_; }
  /// Until this is called, the run saves no snapshot at its `end`, since it may lack some of its inputs.
  void mark_prepared() { prepared_ = true; }
  /// Ends the run, waits for its snapshot, and returns its last record. Returns nothing if it is kept or already ended,
  /// or if that failed.
  std::optional<Json> end();
  /// Whether `end` left something unsaved that `--save` asked for.
  [[nodiscard]] bool save_failed() const { return save_failed_; }
  /// Leaves the run alive, and returns its first record.
  const Json& keep() {
    owned_ = false;
    return record_;
  }
  /// Leaves a server's run alive, since its results could not be saved, and says how to get them.
  void keep_for_results();

 private:
  const Client& client_;
  Json record_;
  bool owned_ = true;
  bool prepared_ = false;
  bool save_failed_ = false;
};

}  // namespace sandmoat::cli
