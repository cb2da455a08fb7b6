#include "host/control/refusals.hpp"

#include "core/failures.hpp"

namespace sandmoat::host {
namespace {

constexpr std::chrono::seconds refusal_summary_interval{10};
// Beyond this many, refusals are only counted until the store takes events again.
constexpr std::size_t max_waiting_refusals = 1000;
constexpr std::size_t max_refusal_detail = 1200;

bool is_refusal(const Error& error) {
  constexpr std::array codes{code::unauthorized, code::forbidden, code::not_granted, code::over_quota};
  return std::ranges::count(codes, error.code()) > 0;
}

}  // namespace

Refusals::~Refusals() {
  std::unique_lock lock(mutex_);
  idle_.wait(lock, [this] { return !storing_; });
  summarise(Time::max());
  lock.unlock();
  store_waiting();
  if (waiting_.empty()) return;
  host_.log(LogLevel::error, "stopping with refusals that the store has not taken: " + std::to_string(waiting_.size()));
}

void Refusals::note(const std::string& actor, const CallFacts& call, const Error& error) {
  if (!is_refusal(error)) return;
  host_.count("refusals", {{"code", error.code()}}, 1);
  const Time now = host_.now();
  const Key key{call.project, call.route, error.code(), call.address};
  const std::scoped_lock lock(mutex_);
  Flood& flood = floods_[actor];
  if (flood.filter.stands_alone(key, now) && waiting_.size() < max_waiting_refusals) {
    add(actor, call.project, call.run,
        {call.route, error.code(), std::string(error.what()).substr(0, max_refusal_detail), call.address});
    start_storing();
    return;
  }
  if (!flood.filter.has_counts()) flood.summary_at = now + refusal_summary_interval;
  flood.filter.count(key, {"", "", error.code(), ""}, 1);
}

void Refusals::tick() {
  const Time now = host_.now();
  const std::scoped_lock lock(mutex_);
  if (waiting_.size() < max_waiting_refusals) summarise(now);
  std::erase_if(floods_, [&](const auto& entry) { return entry.second.filter.is_idle(now); });
  start_storing();
}

void Refusals::add(const std::string& actor, const std::string& project, const std::string& run,
                   const Refusal& refusal) {
  const bool is_sign_in = refusal.code == code::unauthorized;
  waiting_.push_back(
      {project, run, is_sign_in ? note_of(SignInFailed{refusal}, actor) : note_of(RequestRefused{refusal}, actor)});
}

void Refusals::summarise(Time due_by) {
  for (auto& [actor, flood] : floods_) {
    if (flood.summary_at > due_by) continue;
    for (const auto& [key, count] : flood.filter.take_counts()) {
      const auto& [project, route, error_code, address] = key;
      add(actor, project, "", {route, error_code, "", address, count});
    }
  }
}

void Refusals::start_storing() {
  if (waiting_.empty() || std::exchange(storing_, true)) return;
  workers_.post(Pool::records, "", [this] { store_waiting(); });
}

// They do not go through `Journal::defer`, where a flood would take the room of the events that record work.
void Refusals::store_waiting() {
  std::unique_lock lock(mutex_);
  while (!waiting_.empty()) {
    const Waiting next = waiting_.front();
    lock.unlock();
    const auto failure = core::error_from([&] { journal_.append(next.project, next.run, next.note); });
    lock.lock();
    if (failure && core::is_transient(*failure)) break;
    if (failure) host_.log(LogLevel::error, "a `" + next.note.event.type + "` event is lost: " + failure->what());
    waiting_.pop_front();
  }
  storing_ = false;
  idle_.notify_all();
}

}  // namespace sandmoat::host
