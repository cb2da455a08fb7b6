#pragma once

#include <memory>
#include <stop_token>

#include "host/config/config.hpp"
#include "host/net/http.hpp"

namespace sandmoat::cli {

/// A host inside the command's own process, for commands that run without a server. It is reached through the same
/// API as a server is, but with no socket between.
class EmbeddedHost : public Interface {
 public:
  explicit EmbeddedHost(const host::Config& config);
  ~EmbeddedHost() override;

  /// Answers a request of the API, on behalf of the user who runs the command.
  [[nodiscard]] HttpResponse handle(const HttpRequest& request);
  /// Recovers the runs that dead hosts left in the store, so that a command which reads records sees their end.
  void recover_runs();
  /// Fetches or builds a template's image and runs its `setup`, unless that is cached, and shows the progress on
  /// stderr.
  void prepare(const std::string& template_name, const std::stop_token& stop);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace sandmoat::cli
