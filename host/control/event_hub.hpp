#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <stop_token>
#include <string>

#include <sandmoat/types.hpp>

namespace sandmoat::host {

/// Wakes those who follow a run's events, or with an empty id all events.
/// It carries none: they read the store, which has them in order.
class EventHub {
 public:
  class Subscription : public Interface {
   public:
    Subscription(EventHub& hub, const std::string& run) : hub_(hub) {
      const std::scoped_lock lock(hub_.mutex_);
      entry_ = hub_.subscriptions_.emplace(run, this);
    }
    ~Subscription() override {
      const std::scoped_lock lock(hub_.mutex_);
      hub_.subscriptions_.erase(entry_);
    }

    /// Returns at once if there has been an event since the last call. It also returns after a second, since a store
    /// need not tell of other hosts' events.
    void wait(const std::stop_token& stop) {
      std::unique_lock lock(hub_.mutex_);
      woken_.wait_for(lock, stop, std::chrono::seconds(1), [this] { return news_; });
      news_ = false;
    }

   private:
    friend EventHub;
    EventHub& hub_;
    std::multimap<std::string, Subscription*>::iterator entry_;
    std::condition_variable_any woken_;
    bool news_ = false;
  };

  void publish(const std::string& run) {
    const std::scoped_lock lock(mutex_);
    for (const std::string& followed : {run, std::string()}) {
      for (auto [at, end] = subscriptions_.equal_range(followed); at != end; ++at) {
        at->second->news_ = true;
        at->second->woken_.notify_one();
      }
    }
  }

 private:
  std::mutex mutex_;
  std::multimap<std::string, Subscription*> subscriptions_;
};

}  // namespace sandmoat::host
