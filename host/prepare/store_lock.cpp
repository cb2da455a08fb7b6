#include "host/prepare/store_lock.hpp"

#include <sandmoat/pause.hpp>
#include <sandmoat/random.hpp>

#include "core/failures.hpp"
#include "core/json.hpp"

namespace sandmoat::host {

// A lock is kept as a receipt, which the store can compare and swap.
ScopeGuard StoreLocks::take(const std::string& name, Duration limit, const std::function<void()>& on_waiting,
                            const std::stop_token& stop) const {
  const std::string id = "lock/" + name;
  const std::string mine = to_text({{"host", host_id}, {"turn", random_name("")}});
  const auto is_in_force = [&](const Receipt& held) {
    const std::string holder = Json::parse(held.document).at("host");
    return held.expires_at > host.now() && (holder == host_id || store.runs().is_alive(holder));
  };
  ScopeGuard release([locks = *this, id, mine] {
    core::attempt(locks.host, id, [&] { static_cast<void>(locks.store.projects().swap_receipt({.id = id}, mine)); });
  });
  for (bool told = false;; told = true) {
    const auto held = store.projects().find_receipt(id);
    const bool is_free = !held || !is_in_force(*held);
    if (is_free && store.projects().swap_receipt({id, mine, host.now() + limit}, held ? held->document : "")) {
      return release;
    }
    if (!told) on_waiting();
    if (!pause(std::chrono::milliseconds(100), stop)) throw Error(code::unavailable, "the host is stopping");
  }
}

}  // namespace sandmoat::host
