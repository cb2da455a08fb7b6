// The mode "pods": each Pod belongs directly to its owner.
#include <sandmoat/pause.hpp>

#include "launch.hpp"

namespace sandmoat::k8s {
namespace {

constexpr int max_tries = 30;  // About 9 s.

class PodLauncher : public Launcher {
 public:
  explicit PodLauncher(Client& client) : client_(client) {}

  std::string launch(const Order& order, const std::stop_token& stop) override {
    Json pod{{"metadata", order.metadata}, {"spec", order.spec}};
    pod["metadata"].update({{"name", name_of(order.owner)}, {"ownerReferences", owned_by(order.owner)}});
    for (int tries = 1;; ++tries) {
      try {
        return name_of(client_.create(path_of(order.space, "pods"), pod));
      } catch (const Refusal& refusal) {
        if (refusal.code() == code::unavailable) throw;
        judge_refusal(refusal.what(), tries == max_tries);
        if (tries == max_tries || !pause(Duration(20 * tries), stop)) throw;
      }
    }
  }

 private:
  Client& client_;
};

}  // namespace

std::unique_ptr<Launcher> pod_launcher(Client& client) { return std::make_unique<PodLauncher>(client); }

void judge_refusal(const std::string& message, bool has_waited) {
  const auto says = [&](const char* words) { return message.find(words) != std::string::npos; };
  // A new quota has not been counted yet, a new account is not seen yet, or another write came first.
  if (says("status unknown for quota") || says("error looking up service account") ||
      says("Operation cannot be fulfilled")) {
    return;
  }
  // Our own quota also counts the Pods of runs that have just ended.
  if (says("exceeded quota: sandmoat,") && !has_waited) return;
  if (says("exceeded quota") || says("failed quota")) throw StartFailure("quota_refused", {code::over_quota, message});
  throw Error(code::sandbox_failed, message);
}

}  // namespace sandmoat::k8s
