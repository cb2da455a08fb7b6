#pragma once

#include <functional>
#include <memory>

#include "core/json.hpp"
#include "host/cli/options.hpp"
#include "host/modules/http.hpp"

namespace sandmoat::host::cli {

/// Which host a command talks to when neither `--server` nor SANDMOAT_URL names one.
enum class Reach : std::uint8_t {
  embedded,  ///< One of its own.
  server,    ///< The server on its state folder.
  either,    ///< That server, or else one of its own.
};

/// A problem document that names a run, as that of a create which failed does.
class RunFailure : public Error {
 public:
  RunFailure(std::string id, const Error& cause) : Error(cause), run(std::move(id)) {}
  std::string run;
};

/// The API, as the commands use it. A problem document becomes an `Error`.
class Client : public Interface {
 public:
  /// `adjust` may change the configuration of a host of its own before that starts.
  Client(const Options& options, Reach reach, const std::function<void(Config&)>& adjust = {});
  /// With a host of its own, whatever the environment says.
  explicit Client(const Config& config);
  ~Client() override;

  [[nodiscard]] bool is_embedded() const { return embedded_ != nullptr; }
  /// Has a host of its own get the image for a run that is made with `request`, and shows how that goes.
  void fetch_image(const Json& request, const std::stop_token& stop) const;
  [[nodiscard]] HttpResponse send(const HttpRequest& request) const;
  /// Null for an answer without a body.
  Json call(const std::string& method, const std::string& target, const Json& body = {},
            const std::stop_token& stop = {}) const;
  /// Passes each item of a list, page after page, until `take` returns false.
  void for_each_item(const std::string& target, const std::function<bool(const Json&)>& take,
                     const std::string& cursor = "") const;
  [[nodiscard]] Json all_items(const std::string& target) const;
  /// Passes each server-sent event until the stream ends or `take` returns false. A broken stream is resumed.
  void follow(const std::string& target, const std::function<bool(const Json&)>& take) const;

 private:
  void embed(const Config& config);

  struct Embedded;
  std::unique_ptr<Embedded> embedded_;
  HttpHandler handler_;
};

/// `/v1/runs/ID`.
std::string run_path(const std::string& id);
/// `/v1/projects/ID`.
std::string project_path(const std::string& id);

/// Adds a query parameter.
std::string with_query(const std::string& target, const std::string& name, const std::string& value);

}  // namespace sandmoat::host::cli
