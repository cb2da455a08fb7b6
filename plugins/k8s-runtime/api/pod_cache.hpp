#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "client.hpp"

namespace sandmoat::k8s {

/// The Pods that match a selector in some namespaces, as watches last showed them. Each namespace has a thread, since
/// the host may not read Pods anywhere else.
class PodCache {
 public:
  using Pod = std::shared_ptr<const Json>;
  /// Hears of each change, from that namespace's thread.
  using Observer = std::function<void(const Json& pod, bool deleted)>;

  PodCache(Client& client, Host& host, std::string query, Observer observer)
      : client_(client), host_(host), query_(std::move(query)), observer_(std::move(observer)) {}

  void follow(const std::string& space);
  void unfollow(const std::string& space);
  std::set<std::string> followed();

  /// Null for none.
  Pod find(const std::string& space, const std::string& name);
  Pod find_by_label(const char* label, const std::string& value);
  std::vector<Pod> all();
  /// Returns the Pod, or null, once `done` accepts that, or as it is when `limit` has passed or `stop` fires.
  Pod await(const std::string& space, const std::string& name, Duration limit, const std::stop_token& stop,
            const std::function<bool(const Pod&)>& done);

 private:
  using Key = std::pair<std::string, std::string>;

  void run(const std::string& space, const std::stop_token& stop);
  /// Returns the list's version.
  std::string relist(const std::string& space, const std::stop_token& stop);
  void note(const std::string& space, Json pod, bool deleted);
  void forget_others(const std::string& space, const std::set<std::string>& uids);

  Client& client_;
  Host& host_;
  std::string query_;
  Observer observer_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<Key, Pod> pods_;
  std::map<std::string, std::jthread> threads_;
};

}  // namespace sandmoat::k8s
