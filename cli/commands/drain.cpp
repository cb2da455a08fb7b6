#include <thread>

#include "cli/client.hpp"
#include "cli/commands/list.hpp"
#include "cli/exit_status.hpp"
#include "cli/records.hpp"
#include "cli/requests.hpp"
#include "cli/terminal.hpp"

namespace sandmoat::cli {
namespace {

constexpr const char* drain_path = "/v1/drain";

// Asks again and again, so that no proxy finds the call idle. Returns the last status.
Json await_drained(const Client& client, Json status) {
  const std::string server = status.at("server");
  if (status.at("runs_left") > 0) {
    say("draining until " + plain(status.at("ends_at")) + " at most; runs left: " + plain(status.at("runs_left")));
  }
  while (status.at("runs_left") > 0) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    status = client.call("GET", drain_path);
    if (status.at("server") != server) {
      throw Error(code::conflict, "another server has answered in place of " + server +
                                      ". If that is one of several replicas, it is still draining; name it alone "
                                      "with `--server`");
    }
    if (status.at("draining") == false) throw Error(code::conflict, "the drain was cancelled");
  }
  return status;
}

struct DrainCommand : Command {
  std::optional<std::string> timeout;
  bool cancel = false;
  bool json = false;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    flags.value("--timeout", timeout, "TIME", "Save and end the runs that are left after this long. Default: 10m");
    flags.toggle("--cancel", cancel, "Have the server take new runs again");
    declare_json(flags, json);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    if (cancel && timeout) throw Error(code::invalid, "`--timeout` cannot go with `--cancel`");
    Json request = Json::object();
    if (read_drain_timeout("--timeout", timeout)) request["timeout"] = timeout.value_or("");
    const Client client(connection, Reach::server);
    const Json status =
        cancel ? client.call("DELETE", drain_path) : await_drained(client, client.call("POST", drain_path, request));
    if (json) print_json(status);
    if (!status.at("ended").empty()) say("ended at the timeout: " + listed(status.at("ended")));
    for (const Json& failure : status.at("failed_saves")) {
      say("the run " + plain(failure.at("run")) + " was not saved: " + plain(failure.at("error")));
    }
    return status.at("failed_saves").empty() ? 0 : status_failed;
  }
};

}  // namespace

CommandEntry drain_command() {
  return entry_for<DrainCommand>("drain", "Have a server take no new run, and wait until its last has ended");
}

}  // namespace sandmoat::cli
