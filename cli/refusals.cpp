#include "cli/refusals.hpp"

#include <sandmoat/rule_helpers.hpp>

#include "cli/text.hpp"

namespace sandmoat::cli {
namespace {

constexpr std::size_t max_refusals_shown = 20;

// The first few that differ, in order.
struct Listing {
  std::vector<std::string> items;
  bool more = false;

  void add(std::string item) {
    if (std::ranges::find(items, item) != items.end()) return;
    more = items.size() == max_refusals_shown;
    if (!more) items.push_back(std::move(item));
  }
};

// The gateway refuses a host that is not allowed before it has seen any bytes. These ports are so seldom the web's that
// their hint goes straight to tcp://. They are those of SSH, mail, git, and common databases and queues.
constexpr auto ports_of_other_protocols =
    std::to_array({22, 25, 587, 1433, 1521, 1883, 3306, 4222, 5432, 5672, 6379, 9042, 9092, 9418, 11211, 27017});

std::string entry_to_admit(const std::string& host, int port) {
  const std::string with_port = host + ":" + std::to_string(port);
  if (std::ranges::count(ports_of_other_protocols, port) > 0) return std::string(tcp_scheme) + with_port;
  return port == 0 || port == 80 || port == 443 ? host : with_port;
}

std::string flag_for(const std::string& service) {
  if (service.empty()) return "";
  if (service.starts_with("services/")) return "--service";
  return service == "connectors" ? "--connector" : "--" + service;
}

}  // namespace

std::vector<std::string> describe_refusals(const Client& client, const std::string& run, std::int64_t& seen) {
  Listing hosts;
  Listing others;
  const auto take = [&](const Json& event) {
    seen = event.at("seq");
    const Json& data = event.at("data");
    const int port = data.value("port", 0);
    const std::string reason = data.value("reason", "");
    if (reason == "not_allowed" && data.contains("host")) {
      hosts.add(entry_to_admit(data.at("host"), port));
    } else if (data.contains("detail")) {
      const std::string detail = data.at("detail");
      const bool budget = reason == "over_budget" && detail.ends_with("`max_tokens`");
      const std::string flag = reason == code::not_granted ? flag_for(data.value("service", "")) : "";
      others.add(detail + (budget ? "; raise it with --max-tokens" : "") + (flag.empty() ? "" : "; see " + flag));
    }
    return !hosts.more && !others.more;
  };
  client.for_each_item(run_path(run) + "/events?type=egress.denied&limit=1000", take, std::to_string(seen));
  std::vector<std::string> lines;
  if (!hosts.items.empty()) {
    std::string flags;
    for (const auto& host : hosts.items)
      flags += " --allow " + (host.find('[') != std::string::npos ? "'" + host + "'" : host);
    lines.push_back("the gateway refused " + join(hosts.items, ", ") + "; to admit " +
                    (hosts.items.size() == 1 ? "it" : "them") + ", add" + flags);
  }
  for (const auto& detail : others.items) lines.push_back("the gateway refused a request: " + detail);
  if (hosts.more || others.more)
    lines.push_back("it refused more; see `sandmoat events " + run + " --type egress.denied`");
  return lines;
}

}  // namespace sandmoat::cli
