#include "cli/retries.hpp"

#include <sandmoat/pause.hpp>

#include "cli/terminal.hpp"
#include "host/net/http.hpp"

namespace sandmoat::host::cli {

Duration Retries::time_allowed(const Error& error, Effort effort) const {
  using namespace std::chrono_literals;
  const Contact contact = contact_;
  if (contact == Contact::lost || (error.code() != code::unavailable && error.code() != code::limit_reached)) return 0s;
  if (contact == Contact::none_yet) return dynamic_cast<const Unsent*>(&error) != nullptr ? 200ms : 5s;
  return effort == Effort::brief ? 3s : 30s;
}

void Retries::run(const std::function<void()>& step, const std::stop_token& stop, Effort effort) {
  using namespace std::chrono_literals;
  using std::chrono::steady_clock;
  // A transfer can take longer than the time that is allowed, and still gets this many tries.
  constexpr int least_tries = 8;
  int failures = 0;
  steady_clock::time_point first_failure;
  bool told = false;
  while (true) {
    const auto began = steady_clock::now();
    try {
      return step();
    } catch (const Error& error) {
      const Duration allowed = time_allowed(error, effort);
      if (allowed == 0s || stop.stop_requested()) throw;
      const bool was_only_quiet =
          effort == Effort::waiting && steady_clock::now() > began + 250ms && is_reachable_(stop);
      if (was_only_quiet) failures = 0;
      if (failures++ == 0) first_failure = steady_clock::now();

      const auto waited = steady_clock::now() - first_failure;
      const bool in_earnest = contact_ == Contact::made && effort != Effort::brief;
      if (waited > allowed && (!in_earnest || failures >= least_tries)) {
        if (in_earnest) contact_ = Contact::lost;
        throw;
      }
      if (in_earnest && waited > 5s && !std::exchange(told, true)) say(std::string(error.what()) + "; trying again");

      Duration backoff = std::min<Duration>(10ms * (1U << std::min(static_cast<unsigned>(failures), 7U)), 1s);
      if (const auto* proxy = dynamic_cast<const ProxyError*>(&error)) {
        backoff = std::clamp(proxy->retry_after, backoff, std::max(allowed, backoff));
      }
      if (!pause(backoff, stop)) throw;
    }
  }
}

}  // namespace sandmoat::host::cli
