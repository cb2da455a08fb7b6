#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>

#include <sandmoat/plugin.hpp>

#include "json.hpp"
#include "kubeconfig.hpp"

namespace sandmoat::k8s {

/// The API server has answered, and said no.
class Refusal : public Error {
 public:
  Refusal(int status, const Json& answer, const std::string& request);
  int status;
  std::string reason;  ///< Such as "AlreadyExists".
};

/// The Kubernetes API. A request that gets a 429, a 5xx or no answer is made again, for up to `timeout`, and never
/// sooner than Retry-After says. Every method throws `Refusal`, or `unavailable`.
class Client {
 public:
  static constexpr int page_size = 250;

  Client(Cluster cluster, Host& host, Duration timeout = std::chrono::seconds(20));
  ~Client();
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  /// Empty if there is no such object.
  std::optional<Json> get(const std::string& path);
  Json post(const std::string& path, const Json& body);
  /// If one of its name exists, as after a lost reply, that one is returned.
  Json create(const std::string& collection, const Json& object);
  /// Makes the object, or sets the fields that it has.
  Json apply(const std::string& collection, const Json& object);
  /// A strategic merge patch.
  Json patch(const std::string& path, const Json& change);
  /// False if it was gone already.
  bool remove(const std::string& path);

  struct Listing {
    std::vector<Json> items;
    std::string version;
  };
  /// `query` is a selector, such as "labelSelector=a%3Db", or empty.
  Listing list(const std::string& collection, const std::string& query, const std::stop_token& stop = {});
  /// The same, with only the metadata of each.
  Listing list_metadata(const std::string& collection, const std::string& query);
  /// Passes on each event after `version`, and returns when the server ends the watch. An ERROR event is thrown as a
  /// `Refusal`, whose status is 410 if that version is too old.
  void watch(const std::string& collection, const std::string& query, const std::string& version,
             const std::stop_token& stop, const std::function<void(const std::string& type, Json object)>& take);

 private:
  class Transport;
  std::unique_ptr<Transport> transport_;
};

}  // namespace sandmoat::k8s
