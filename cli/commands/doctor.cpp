#include "cli/client.hpp"
#include "cli/commands/list.hpp"
#include "cli/records.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"
#include "host/server/engine.hpp"

namespace sandmoat::cli {
namespace {

using Verdict = Finding::Verdict;

// Makes a real sandbox, and asks the kernel from inside it how the command is confined.
std::string try_sandbox(const host::Config& config) {
  const Client client(config);
  const std::string run = run_path(client.call("POST", "/v1/runs", {{"task", "sandmoat doctor"}}).at("id"));
  const Json result = client.call("POST", run + "/exec", {{"argv", {"cat", "/proc/self/status"}}, {"timeout", 30}});
  client.call("DELETE", run);
  const std::string status = result.at("stdout");
  for (const char* line : {"Uid:\t1000\t", "CapEff:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"}) {
    if (status.find(line) == std::string::npos) {
      throw Error(code::sandbox_failed, "a command in the sandbox did not show " + quote(line) + ". " +
                                            result.at("stderr").get<std::string>());
    }
  }
  return "a command ran as uid 1000, with no capabilities and under seccomp";
}

std::vector<Finding> check_machine(const host::Overrides& overrides) {
  std::vector<Finding> findings;
  const auto check = [&](const char* subject, const std::function<std::string()>& test) {
    try {
      std::string detail = test();
      findings.push_back({subject, Verdict::ok, std::move(detail)});
    } catch (const Error& error) {
      findings.push_back({subject, Verdict::failed, error.what()});
    }
    return std::ranges::none_of(findings, [](const Finding& finding) { return finding.verdict == Verdict::failed; });
  };
  host::Config config;
  const auto read_config = [&] {
    config = host::load_config(overrides, host::Role::embedded);
    return config.file.empty() ? "no file, so the defaults" : config.file;
  };
  const auto start_host = [&] {
    host::Engine engine(config);
    std::ranges::copy(engine.runtime().diagnose(), std::back_inserter(findings));
    return config.store.plugin.name() + ", with the state folder " + config.state_dir;
  };
  if (check("configuration", read_config) && check("store", start_host)) {
    check("sandbox", [&] { return try_sandbox(config); });
  }
  return findings;
}

struct DoctorCommand : Command {
  bool json = false;
  host::Overrides overrides;

  void declare(Flags& flags) override {
    declare_json(flags, json);
    declare_config(flags, overrides);
    declare_host(flags, overrides);
  }

  [[nodiscard]] int execute() const override {
    constexpr std::array verdicts{"ok", "degraded", "failed"};
    bool healthy = true;
    Json items = Json::array();
    std::vector<std::vector<std::string>> rows;
    for (const Finding& finding : check_machine(overrides)) {
      const char* verdict = verdicts.at(static_cast<std::size_t>(finding.verdict));
      healthy = healthy && finding.verdict != Verdict::failed;
      items.push_back({{"subject", finding.subject}, {"verdict", verdict}, {"detail", finding.detail}});
      rows.push_back({verdict, finding.subject, finding.detail});
    }
    if (json) {
      print_json({{"ok", healthy}, {"items", items}});
    } else {
      print_table(rows);
    }
    return healthy ? 0 : status_failed;
  }
};

}  // namespace

CommandEntry doctor_command() {
  return entry_for<DoctorCommand>("doctor", "Check that this machine can give a sandbox its boundaries");
}

}  // namespace sandmoat::cli
