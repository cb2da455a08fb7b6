#include "pod_cache.hpp"

#include <sandmoat/pause.hpp>

namespace sandmoat::k8s {

using namespace std::chrono_literals;

void PodCache::follow(const std::string& space) {
  const std::scoped_lock lock(mutex_);
  if (!threads_.contains(space))
    threads_[space] = std::jthread([this, space](const std::stop_token& stop) { run(space, stop); });
}

void PodCache::unfollow(const std::string& space) {
  std::unique_lock lock(mutex_);
  auto thread = threads_.extract(space);
  lock.unlock();
  thread = {};
  forget_others(space, {});
}

std::set<std::string> PodCache::followed() {
  const std::scoped_lock lock(mutex_);
  std::set<std::string> spaces;
  for (const auto& [space, thread] : threads_) spaces.insert(space);
  return spaces;
}

void PodCache::run(const std::string& space, const std::stop_token& stop) {
  // One failed watch is normal, as when its resource version has expired. This many in a row take several seconds.
  constexpr int failures_until_warning = 8;
  std::string version;
  int failures = 0;
  Duration backoff = 50ms;
  while (!stop.stop_requested()) {
    backoff = std::min<Duration>(backoff * 2, 2s);
    try {
      if (version.empty()) version = relist(space, stop);
      client_.watch(path_of(space, "pods"), query_, version, stop, [&](const std::string& type, Json pod) {
        backoff = 10ms;
        failures = 0;
        version = text_at(pod, {"metadata", "resourceVersion"});
        if (type != "BOOKMARK") note(space, std::move(pod), type == "DELETED");
      });
      failures = 0;
    } catch (const std::exception& error) {
      // The API server refused to watch from this resource version, so list the Pods again to get a current one.
      if (dynamic_cast<const Refusal*>(&error) != nullptr) version.clear();
      const LogLevel level = ++failures % failures_until_warning == 0 ? LogLevel::warning : LogLevel::debug;
      host_.log(level, "watching the Pods of " + space + ": " + error.what());
    }
    pause(backoff, stop);
  }
}

std::string PodCache::relist(const std::string& space, const std::stop_token& stop) {
  Client::Listing listing = client_.list(path_of(space, "pods"), query_, stop);
  std::set<std::string> uids;
  for (const Json& pod : listing.items) uids.insert(uid_of(pod));
  forget_others(space, uids);
  for (Json& pod : listing.items) note(space, std::move(pod), false);
  return listing.version;
}

void PodCache::forget_others(const std::string& space, const std::set<std::string>& uids) {
  for (const Pod& pod : all()) {
    if (text_at(*pod, {"metadata", "namespace"}) == space && !uids.contains(uid_of(*pod))) note(space, *pod, true);
  }
}

void PodCache::note(const std::string& space, Json pod, bool deleted) {
  pod["metadata"].erase("managedFields");
  const Pod kept = std::make_shared<const Json>(std::move(pod));
  {
    const std::scoped_lock lock(mutex_);
    if (deleted) {
      pods_.erase({space, name_of(*kept)});
    } else {
      pods_[{space, name_of(*kept)}] = kept;
    }
  }
  changed_.notify_all();
  observer_(*kept, deleted);
}

PodCache::Pod PodCache::find(const std::string& space, const std::string& name) {
  return await(space, name, {}, {}, [](const Pod& /*pod*/) { return true; });
}

PodCache::Pod PodCache::find_by_label(const char* label, const std::string& value) {
  for (const Pod& pod : all()) {
    if (text_at(*pod, {"metadata", "labels", label}) == value) return pod;
  }
  return nullptr;
}

std::vector<PodCache::Pod> PodCache::all() {
  const std::scoped_lock lock(mutex_);
  std::vector<Pod> pods;
  pods.reserve(pods_.size());
  for (const auto& [key, pod] : pods_) pods.push_back(pod);
  return pods;
}

PodCache::Pod PodCache::await(const std::string& space, const std::string& name, Duration limit,
                              const std::stop_token& stop, const std::function<bool(const Pod&)>& done) {
  std::unique_lock lock(mutex_);
  Pod pod;
  changed_.wait_for(lock, stop, limit, [&] {
    const auto found = pods_.find({space, name});
    pod = found == pods_.end() ? nullptr : found->second;
    return done(pod);
  });
  return pod;
}

}  // namespace sandmoat::k8s
