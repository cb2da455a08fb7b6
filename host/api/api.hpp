#pragma once

#include <atomic>
#include <mutex>
#include <set>

#include <sandmoat/http.hpp>

#include "host/engine.hpp"

namespace sandmoat::host {

/// Who makes a request.
struct Caller {
  std::string actor;
};

/// The HTTP API, apart from any socket. The server puts it on the network, and an embedded command calls it directly.
class Api {
 public:
  explicit Api(Engine& engine) : engine_(engine) {}

  void set_admin_keys(const std::vector<std::string>& keys);

  /// Answers a request from the network, which must carry a key. Never throws.
  HttpResponse handle(const HttpRequest& request);
  /// Answers a request of this process's own.
  HttpResponse handle_as(const Caller& caller, const HttpRequest& request);

 private:
  HttpResponse answer(const HttpRequest& request, const Caller* known);
  HttpResponse dispatch(const HttpRequest& request, const Caller* known, std::string& route_name);
  Caller authenticate(const HttpRequest& request);

  Engine& engine_;
  std::mutex mutex_;
  std::set<std::string> admin_hashes_;
  std::atomic<int> waiting_ = 0;
};

}  // namespace sandmoat::host
