#include <list>

#include "cli/commands/list.hpp"
#include "cli/forward/connection.hpp"
#include "cli/forward/loopback_listener.hpp"
#include "cli/run_report.hpp"
#include "cli/signals.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"

namespace sandmoat::cli {
namespace {

constexpr std::size_t max_forwarded = 256;

struct Ports {
  std::uint16_t local = 0;
  std::uint16_t inside = 0;
};

Ports read_ports(const std::string& text) {
  const auto parts = split(text, ':');
  const std::int64_t local = parts.empty() ? -1 : whole_number(parts.front()).value_or(-1);
  const std::int64_t inside = parts.empty() ? -1 : whole_number(parts.back()).value_or(-1);
  if (parts.size() > 2 || local < 0 || inside < 1 || std::max(local, inside) > UINT16_MAX) {
    throw Error(code::invalid, quote(text) + " is not PORT or LOCAL:PORT, such as 8000 or 9000:8000");
  }
  return {static_cast<std::uint16_t>(local), static_cast<std::uint16_t>(inside)};
}

struct ForwardCommand : Command {
  std::string run;
  std::string port;
  bool json = false;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    declare_run_id(flags, run);
    flags.argument("PORT", port, "The port inside, or LOCAL:PORT. A LOCAL of 0 takes a free one");
    declare_json(flags, json);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    const Ports ports = read_ports(port);
    const Interruption interruption;
    const Client client(connection, Reach::server);
    const std::string route = run_path(run);
    Json record = client.call("GET", route);
    if (!record.at("end_reason").is_null()) return report_ending(record);
    const LoopbackListener listener(ports.local, "0:" + std::to_string(ports.inside) + " takes a free port");
    const std::string address = "127.0.0.1:" + std::to_string(listener.port());
    print((json ? to_text({{"run", run}, {"port", ports.inside}, {"address", address}}) : address) + "\n");
    say("forwarding " + address + " to port " + std::to_string(ports.inside) + " of " + run + "; Ctrl-C stops");

    std::list<ForwardedConnection> connections;
    for (auto checked_at = std::chrono::steady_clock::now(); !interruption.status();) {
      connections.remove_if([](const ForwardedConnection& forwarded) { return forwarded.is_done(); });
      // At the limit, further connections wait to be accepted.
      const bool has_room = connections.size() < max_forwarded;
      if (wait_for(listener.fd(), has_room ? POLLIN : 0, 100)) {
        Fd local = listener.accept();
        if (local) connections.emplace_back(client, route + "/ports/" + std::to_string(ports.inside), std::move(local));
      }
      if (std::chrono::steady_clock::now() < checked_at + std::chrono::seconds(1)) continue;
      checked_at = std::chrono::steady_clock::now();
      try {
        record = client.call("GET", route, {}, interruption.token());
      } catch (const Error& error) {
        if (error.code() != code::unavailable) throw;  // Keep listening while the server is briefly out of reach.
      }
      if (!record.at("end_reason").is_null()) return report_ending(record);
    }
    return interruption.status().value_or(0);
  }
};

}  // namespace

CommandEntry forward_command() {
  return entry_for<ForwardCommand>("forward", "Make a port of a living run reachable on 127.0.0.1");
}

}  // namespace sandmoat::cli
