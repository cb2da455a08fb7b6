#pragma once

#include <memory>

#include <sandmoat/policy.hpp>

#include "core/run.hpp"
#include "host/async/workers.hpp"

namespace sandmoat::host {

/// The operator's policy plugins, which are asked in order. They come after the core's own checks, so they can only
/// narrow what those allow.
class Policies {
 public:
  struct Entry {
    /// Throws if what the plugin wants to inspect is not valid.
    Entry(std::string its_name, std::unique_ptr<PolicyHook> its_hook);

    std::string name;
    std::unique_ptr<PolicyHook> hook;
    std::vector<HostPort> hosts;
    std::int64_t max_body = 0;
  };

  Policies(Host& host, Workers& workers) : host_(host), workers_(workers) {}

  /// Starts it, and adds it to the end of the list. That is before any is asked.
  void add(Entry entry, HttpClient& client);
  /// Tells the core which hosts the gateway must ask about.
  void name_inspected_hosts(core::Policy& policy) const;

  [[nodiscard]] bool empty() const { return entries_.empty(); }

  // These throw `forbidden`, with the reason, unless every policy allows.
  void check_new_run(const core::Run& run) const;
  /// A change that only takes away is a revocation, and is not asked about.
  void check_change(const std::string& actor, const core::Run& before, const core::Run& after) const;
  void check_command(const std::string& actor, const core::Run& run, const Command& command) const;
  void check_prompt(const std::string& actor, const core::Run& run, std::string_view prompt) const;

  /// Asks those that name the request's host. Returns why it is refused, if it is.
  [[nodiscard]] std::optional<std::string> inspect(const core::Run& run, const OutgoingRequest& request,
                                                   const std::stop_token& stop) const;

 private:
  void require(const PolicyQuestion& question) const;
  [[nodiscard]] std::optional<std::string> ask(const Entry& entry, const PolicyQuestion& question,
                                               const std::stop_token& stop) const;

  Host& host_;
  Workers& workers_;
  std::vector<Entry> entries_;
};

}  // namespace sandmoat::host
