#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include <sandmoat/worker_pool.hpp>

namespace sandmoat::host {

/// Lets only a few jobs at a time into a project's share of a pool. The calls about one run pass through one, so that a
/// sandbox which has stopped answering does not hold all of its project's threads.
class Throttle : public std::enable_shared_from_this<Throttle> {
 public:
  static constexpr int max_jobs = 8;

  Throttle(WorkerPool& pool, std::string project) : pool_(pool), project_(std::move(project)) {}

  void post(std::function<void()> job) {
    const auto self = shared_from_this();  // The job may end, and let go of this object, before this call returns.
    const std::scoped_lock lock(mutex_);
    waiting_.push_back(std::move(job));
    let_next_in();
  }

 private:
  // The mutex is held.
  void let_next_in() {
    if (waiting_.empty() || inside_ == max_jobs) return;
    ++inside_;
    pool_.post(project_, [self = shared_from_this(), job = std::move(waiting_.front())] {
      job();
      const std::scoped_lock lock(self->mutex_);
      --self->inside_;
      self->let_next_in();
    });
    waiting_.pop_front();
  }

  WorkerPool& pool_;
  std::string project_;
  std::mutex mutex_;
  int inside_ = 0;
  std::deque<std::function<void()>> waiting_;
};

}  // namespace sandmoat::host
