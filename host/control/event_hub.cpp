#include "host/control/event_hub.hpp"

namespace sandmoat::host {

ScopeGuard EventHub::subscribe(const std::string& project, const std::string& run, Signal& news) {
  const std::scoped_lock lock(mutex_);
  const auto topic = followers_.try_emplace(Topic(run.empty() ? project : "", run)).first;
  topic->second.insert(&news);
  return ScopeGuard([this, topic, &news] {
    const std::scoped_lock leaving(mutex_);
    topic->second.erase(&news);
    if (topic->second.empty()) followers_.erase(topic);
  });
}

void EventHub::publish(const std::string& project, const std::string& run) {
  const auto wake = [this](const Topic& topic) {
    if (const auto found = followers_.find(topic); found != followers_.end()) {
      for (Signal* news : found->second) news->notify();
    }
  };
  const std::scoped_lock lock(mutex_);
  if (!run.empty()) wake({"", run});
  if (!project.empty()) wake({project, ""});
  wake({});
}

void EventHub::poll(RunStore& store) {
  if (const std::scoped_lock lock(mutex_); followers_.empty()) return polled_to_.reset();
  const News news = store.news(polled_to_);
  for (const EventSource& source : news.sources) publish(source.project, source.run);
  if (std::exchange(polled_to_, news.cursor)) return;
  // Nothing watched the store between the followers' first reads and this first cursor.
  const std::scoped_lock lock(mutex_);
  for (const auto& [topic, signals] : followers_) {
    for (Signal* signal : signals) signal->notify();
  }
}

}  // namespace sandmoat::host
