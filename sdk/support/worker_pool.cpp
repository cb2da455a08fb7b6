#include <algorithm>
#include <system_error>

#include <sandmoat/fair_share.hpp>
#include <sandmoat/worker_pool.hpp>

namespace sandmoat {

WorkerPool::~WorkerPool() {
  std::unique_lock lock(mutex_);
  closing_ = true;
  called_.notify_all();
  thread_ended_.wait(lock, [this] { return threads_.empty(); });
}

void WorkerPool::post(const std::string& owner, std::function<void()> job) {
  const std::scoped_lock lock(mutex_);
  const auto entry = owners_.try_emplace(owner).first;
  if (entry->second.waiting.empty()) turns_.push_back(entry);
  entry->second.waiting.push_back(std::move(job));
  find_worker();
}

void WorkerPool::retry() {
  const std::scoped_lock lock(mutex_);
  find_worker();
}

std::list<WorkerPool::Owners::iterator>::iterator WorkerPool::next_in_turn() {
  if (running_ == max_threads_) return turns_.end();
  return std::ranges::find_if(turns_, [this](Owners::iterator owner) {
    return is_fair_share(owner->second.running, 1, max_threads_ - running_);
  });
}

// Calls one thread at a time, so that a burst of short jobs does not start a thread for each.
void WorkerPool::find_worker() {
  if (calling_ || next_in_turn() == turns_.end()) return;
  if (idle_ > 0) {
    called_.notify_one();
  } else {
    Threads added(1);
    try {
      added.front() = std::jthread([this, self = added.begin()] { work(self); });
    } catch (const std::system_error&) {
      return;  // The jobs wait for a thread that the pool has already.
    }
    threads_.splice(threads_.end(), added);
    ++idle_;
  }
  calling_ = true;
}

void WorkerPool::work(Threads::iterator self) {
  constexpr std::chrono::seconds idle_timeout{10};
  std::unique_lock lock(mutex_);
  for (bool timed_out = false;;) {
    calling_ = false;
    const auto turn = next_in_turn();
    if (turn == turns_.end()) {
      if ((timed_out && threads_.size() > 1) || closing_) break;
      timed_out = called_.wait_for(lock, idle_timeout) == std::cv_status::timeout;
      continue;
    }
    const Owners::iterator owner = *turn;
    std::function<void()> job = std::move(owner->second.waiting.front());
    owner->second.waiting.pop_front();
    turns_.erase(turn);
    if (!owner->second.waiting.empty()) turns_.push_back(owner);
    ++owner->second.running;
    ++running_;
    --idle_;
    find_worker();

    lock.unlock();
    job();
    job = nullptr;
    lock.lock();

    ++idle_;
    --running_;
    if (--owner->second.running == 0 && owner->second.waiting.empty()) owners_.erase(owner);
    timed_out = false;
  }
  --idle_;
  // A thread cannot join itself, so each joins the one that ended before it, and the destructor joins the last.
  Threads earlier;
  earlier.swap(ended_);
  ended_.splice(ended_.end(), threads_, self);
  thread_ended_.notify_all();
  lock.unlock();
}

}  // namespace sandmoat
