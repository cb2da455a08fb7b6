#include "cli/retries.hpp"

#include <sandmoat/pause.hpp>

#include "cli/terminal.hpp"
#include "host/net/http.hpp"

namespace sandmoat::cli {

Duration Retries::time_allowed(const Error& error, RetryPolicy policy) const {
  using namespace std::chrono_literals;
  const Contact contact = contact_;
  if (contact == Contact::lost || (error.code() != code::unavailable && error.code() != code::limit_reached)) return 0s;
  if (contact == Contact::none_yet) return dynamic_cast<const host::Unsent*>(&error) != nullptr ? 200ms : 5s;
  return policy == RetryPolicy::brief ? 3s : 30s;
}

void Retries::run(const std::function<void()>& step, const std::stop_token& stop, RetryPolicy policy) {
  using namespace std::chrono_literals;
  using std::chrono::steady_clock;
  // One try of a large transfer can outlast the time allowed, so a step gets at least this many tries.
  constexpr int least_tries = 8;
  int failures = 0;
  steady_clock::time_point first_failure;
  bool told = false;
  while (true) {
    const auto began = steady_clock::now();
    try {
      return step();
    } catch (const Error& error) {
      const Duration allowed = time_allowed(error, policy);
      if (allowed == 0s || stop.stop_requested()) throw;
      const bool was_only_idle =
          policy == RetryPolicy::waiting && steady_clock::now() > began + 250ms && is_reachable_(stop);
      if (was_only_idle) failures = 0;
      if (failures++ == 0) first_failure = steady_clock::now();

      const auto waited = steady_clock::now() - first_failure;
      const bool persistent = contact_ == Contact::made && policy != RetryPolicy::brief;
      if (waited > allowed && (!persistent || failures >= least_tries)) {
        if (persistent) contact_ = Contact::lost;
        throw;
      }
      if (persistent && waited > 5s && !std::exchange(told, true)) say(std::string(error.what()) + "; trying again");

      Duration backoff = std::min<Duration>(10ms * (1U << std::min(static_cast<unsigned>(failures), 7U)), 1s);
      if (const auto* proxy = dynamic_cast<const ProxyError*>(&error)) {
        backoff = std::clamp(proxy->retry_after, backoff, std::max(allowed, backoff));
      }
      if (!pause(backoff, stop)) throw;
    }
  }
}

}  // namespace sandmoat::cli
