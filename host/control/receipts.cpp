#include "host/control/receipts.hpp"

#include "host/control/parts.hpp"

namespace sandmoat::host {

std::optional<Receipt> Receipts::find(const std::string& id) const { return parts_.store.projects().find_receipt(id); }

bool Receipts::swap(const Receipt& receipt, const std::string& expected) const {
  return parts_.store.projects().swap_receipt(receipt, expected);
}

std::string Receipts::scope_of(const std::string& project) const { return parts_.projects.unique_name(project); }

const std::string& Receipts::this_host() const { return parts_.host_id; }

bool Receipts::is_another_living_host(const std::string& host) const {
  return host != parts_.host_id && parts_.store.runs().is_alive(host);
}

}  // namespace sandmoat::host
