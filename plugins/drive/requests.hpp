#pragma once

#include "volume.hpp"

namespace sandmoat::drive {

/// One request, once its path is known to be valid.
struct Asked {
  const ServiceCall& call;
  const HttpRequest& request;
  std::shared_ptr<Volume> volume;
  Order order;
  std::string path;
  std::map<std::string, std::string> parameters;

  [[nodiscard]] const std::string& prefix() const { return call.grant.get<std::string>("prefix"); }
  [[nodiscard]] bool may_write() const { return call.grant.get<std::string>("access") == "write"; }
};

/// Holds the request to its caller's grant, records it, and answers it.
HttpResponse answer(const ServiceCall& call, const HttpRequest& request, std::shared_ptr<Volume> volume, Bounds bounds);

/// A folder above the caller's prefix shows only the way down to that, which is there whether or not it has been made.
HttpResponse list_as_json(const Asked& asked);
HttpResponse list_as_webdav(const Asked& asked);
HttpResponse search(const Asked& asked);

std::string http_time(std::int64_t seconds);

}  // namespace sandmoat::drive
