#pragma once

#include <functional>
#include <memory>

#include "cli/embedded.hpp"
#include "cli/options.hpp"
#include "cli/retries.hpp"
#include "core/json.hpp"
#include "host/net/http.hpp"

namespace sandmoat::cli {

/// Which host a command talks to when neither `--server` nor SANDMOAT_URL names one.
enum class Reach : std::uint8_t {
  embedded,  ///< A host in the command's own process.
  server,    ///< The server that runs on the state folder.
  either,    ///< That server if there is one, and otherwise an embedded host.
};

struct ServerChoice {
  std::string url;
  std::string state_dir;
};

/// The server in `--server` or SANDMOAT_URL, or else the one on the state folder. Throws if there is none.
ServerChoice choose_server(const ConnectionOptions& options);

/// The server answered with a problem document, as opposed to a failure of the connection or of a proxy.
class ServerError : public Error {
 public:
  explicit ServerError(const Error& cause) : Error(cause) {}
};

/// A problem document that names a run, such as the answer when a new run failed to start.
class RunFailure : public ServerError {
 public:
  RunFailure(std::string id, const Error& cause) : ServerError(cause), run(std::move(id)) {}
  std::string run;
};

/// The API, as the commands use it. A problem document becomes an `Error`.
class Client : public Interface {
 public:
  /// `adjust` may change the configuration of an embedded host before that starts.
  Client(const ConnectionOptions& options, Reach reach, const std::function<void(host::Config&)>& adjust = {});
  /// Uses an embedded host, whatever the environment says.
  explicit Client(const host::Config& config);
  /// Shows that server no key.
  explicit Client(const std::string& url);
  ~Client() override;

  [[nodiscard]] const host::HttpHandler& handler() const { return handler_; }
  [[nodiscard]] bool is_embedded() const { return embedded_ != nullptr; }
  /// Has an embedded host prepare the template of the run that `request` describes, and shows the progress.
  void prepare(const Json& request, const std::stop_token& stop) const;
  /// Does `step`, and again if a connection breaks or the server is busy. It must be safe to repeat from its start.
  void retry(const std::function<void()>& step, const std::stop_token& stop,
             RetryPolicy policy = RetryPolicy::usual) const;
  [[nodiscard]] HttpResponse send_once(const HttpRequest& request) const;
  /// A GET is tried until its answer begins, and any other request once.
  [[nodiscard]] HttpResponse send(const HttpRequest& request) const;
  /// A JSON call. It is retried until it has been answered in full, and takes effect only once. Returns null for an
  /// answer without a body.
  Json call(const std::string& method, const std::string& target, const Json& body = {},
            const std::stop_token& stop = {}, RetryPolicy policy = RetryPolicy::waiting) const;
  /// Passes each item of a list, page after page, until `take` returns false.
  void for_each_item(const std::string& target, const std::function<bool(const Json&)>& take,
                     const std::string& cursor = "") const;
  [[nodiscard]] Json all_items(const std::string& target) const;

 private:
  void embed(const host::Config& config);
  [[nodiscard]] bool is_reachable(const std::stop_token& stop) const;

  std::unique_ptr<EmbeddedHost> embedded_;
  host::HttpHandler handler_;
  mutable Retries retries_{[this](const std::stop_token& stop) { return is_reachable(stop); }};
};

/// `/v1/runs/ID`.
std::string run_path(const std::string& id);
/// `/v1/projects/ID`.
std::string project_path(const std::string& id);

/// Adds a query parameter.
std::string with_query(const std::string& target, const std::string& name, const std::string& value);
/// Adds it if it has a value.
std::string with_filter(const std::string& target, const std::string& name, const std::optional<std::string>& value);
/// Adds it once for each value.
std::string with_filters(std::string target, const std::string& name, const std::vector<std::string>& values);

}  // namespace sandmoat::cli
