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
  /// Ends the run, and returns its last record. Returns nothing if it is kept or already ended, or if that failed.
  std::optional<Json> end();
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
};

}  // namespace sandmoat::cli
