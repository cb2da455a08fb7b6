#pragma once

#include <functional>
#include <memory>

#include "cli/options.hpp"
#include "cli/retries.hpp"
#include "core/json.hpp"
#include "host/net/http.hpp"

namespace sandmoat::host::cli {

class EmbeddedHost;

/// Which host a command talks to when neither `--server` nor SANDMOAT_URL names one.
enum class Reach : std::uint8_t {
  embedded,  ///< One of its own.
  server,    ///< The server on its state folder.
  either,    ///< That server, or else one of its own.
};

/// A problem document, which is the server's own answer.
class ServerError : public Error {
 public:
  explicit ServerError(const Error& cause) : Error(cause) {}
};

/// One that names a run, as that of a create which failed does.
class RunFailure : public ServerError {
 public:
  RunFailure(std::string id, const Error& cause) : ServerError(cause), run(std::move(id)) {}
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
  /// Does `step`, and again if a connection breaks or the server is busy. It must be safe to repeat from its start.
  void retry(const std::function<void()>& step, const std::stop_token& stop, Effort effort = Effort::usual) const;
  [[nodiscard]] HttpResponse send_once(const HttpRequest& request) const;
  /// A GET is tried until its answer begins, and any other request once.
  [[nodiscard]] HttpResponse send(const HttpRequest& request) const;
  /// Tried until it has been answered in full, and carried out once. Null for an answer without a body.
  Json call(const std::string& method, const std::string& target, const Json& body = {},
            const std::stop_token& stop = {}, Effort effort = Effort::waiting) const;
  /// Passes each item of a list, page after page, until `take` returns false.
  void for_each_item(const std::string& target, const std::function<bool(const Json&)>& take,
                     const std::string& cursor = "") const;
  [[nodiscard]] Json all_items(const std::string& target) const;

 private:
  void embed(const Config& config);
  [[nodiscard]] bool is_reachable(const std::stop_token& stop) const;

  std::unique_ptr<EmbeddedHost> embedded_;
  HttpHandler handler_;
  mutable Retries retries_{[this](const std::stop_token& stop) { return is_reachable(stop); }};
};

/// `/v1/runs/ID`.
std::string run_path(const std::string& id);
/// `/v1/projects/ID`.
std::string project_path(const std::string& id);

/// Adds a query parameter.
std::string with_query(const std::string& target, const std::string& name, const std::string& value);

}  // namespace sandmoat::host::cli
