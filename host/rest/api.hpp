#pragma once

#include <atomic>
#include <mutex>
#include <set>

#include <sandmoat/http_helpers.hpp>

#include "host/rest/idempotency.hpp"

namespace sandmoat::host {

/// Who makes a request.
struct Caller {
  std::string actor;
  std::string project;  ///< Empty for an administrator.

  [[nodiscard]] bool is_admin() const { return project.empty(); }
  [[nodiscard]] bool sees(const std::string& other) const { return is_admin() || project == other; }
};

struct Call;
struct Route;

/// The HTTP API, apart from any socket. The server puts it on the network, and an embedded command calls it directly.
class Api {
 public:
  /// With `has_peers`, a call for another replica's run is passed on to that one.
  explicit Api(Engine& engine, bool has_peers = false) : engine_(engine), has_peers_(has_peers) {}

  void set_admin_keys(const std::vector<std::string>& keys);

  /// Answers a request from the network, which must carry a key. Never throws.
  HttpResponse handle(const HttpRequest& request);
  /// The same for one that another replica has passed on, which is not passed on again.
  HttpResponse handle_from_peer(const HttpRequest& request);
  /// Answers a request of this process's own.
  HttpResponse handle_as(const Caller& caller, const HttpRequest& request);

 private:
  HttpResponse answer(const HttpRequest& request, const Caller* known, bool passed_on);
  HttpResponse dispatch(const HttpRequest& request, const Caller* known, bool passed_on, const Route*& matched);
  Caller authenticate(const HttpRequest& request);
  HttpResponse perform(const Route& route, Call& call, bool passed_on);

  Engine& engine_;
  bool has_peers_;
  Idempotency idempotency_{engine_};
  std::mutex mutex_;
  std::set<std::string> admin_hashes_;
  std::atomic<int> waiting_ = 0;
};

}  // namespace sandmoat::host
