#pragma once

#include "cli/client.hpp"

namespace sandmoat::cli {

/// A run that this command made. It is ended when this is destroyed, unless it has been kept.
class OwnedRun : public Interface {
 public:
  OwnedRun(const Client& client, const Json& request);
  ~OwnedRun() override;

  [[nodiscard]] std::string id() const { return record_.at("id"); }
  [[nodiscard]] std::string harness() const { return record_.at("harness"); }
  const Json& keep() {
    kept_ = true;
    return record_;
  }
  /// Leaves a server's run alive, since its results could not be saved, and says how to get them.
  void keep_for_results();

 private:
  const Client& client_;
  Json record_;
  bool kept_ = false;
};

}  // namespace sandmoat::cli
