#include "host/async/memory_budget.hpp"

#include <sandmoat/error.hpp>

namespace sandmoat::host {

MemoryBudget::Claim::~Claim() {
  if (parts_.empty() && !overdrawn_) return;
  const std::scoped_lock lock(budget_.mutex_);
  parts_.clear();
  if (overdrawn_) budget_.overdrawing_.erase(project_);
  budget_.freed_.notify_all();
}

bool MemoryBudget::Claim::take_from_share(std::size_t bytes) {
  const std::int64_t missing = static_cast<std::int64_t>(bytes) - granted_;
  if (missing <= 0) return true;
  auto part = budget_.bytes_.try_take(project_, missing);
  if (!part) return false;
  parts_.push_back(std::move(*part));
  granted_ += missing;
  return true;
}

bool MemoryBudget::Claim::try_grow_within_share(std::size_t bytes) {
  const std::scoped_lock lock(budget_.mutex_);
  return take_from_share(bytes);
}

bool MemoryBudget::Claim::try_grow_to(std::size_t bytes) {
  const std::scoped_lock lock(budget_.mutex_);
  if (overdrawn_ || take_from_share(bytes)) return true;
  overdrawn_ = budget_.overdrawing_.insert(project_).second;
  if (overdrawn_) budget_.freed_.notify_all();  // Another task of this call may be waiting.
  return overdrawn_;
}

Task<> MemoryBudget::Claim::grow_to(std::size_t bytes, std::stop_token stop) {
  if (try_grow_to(bytes)) co_return;
  const std::function<bool()> has_grown = [this, bytes] { return try_grow_to(bytes); };
  const bool grown = co_await budget_.freed_.wait_until(has_grown, forever, stop);
  if (!grown) throw Error(code::unavailable, "the request was cancelled");
}

}  // namespace sandmoat::host
