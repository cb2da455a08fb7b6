#include <csignal>
#include <semaphore>

#include "cli/commands/list.hpp"
#include "cli/copy/input.hpp"
#include "cli/options.hpp"
#include "cli/requests.hpp"
#include "cli/signals.hpp"
#include "host/server/server.hpp"

namespace sandmoat::cli {
namespace {

struct ServeCommand : Command {
  host::Overrides overrides;
  std::optional<std::string> drain;

  void declare(Flags& flags) override {
    flags.nonempty("--listen", overrides.listen, "HOST:PORT", "Default: 127.0.0.1:7800. Port 0 takes a free one");
    flags.value("--drain", drain, "TIME", "When told to stop, first drain for up to this long");
    declare_config(flags, overrides);
    declare_host(flags, overrides);
  }

  [[nodiscard]] int execute() const override {
    const std::optional<Duration> drain_timeout = read_drain_timeout("--drain", drain);
    std::counting_semaphore<> woken(0);
    std::atomic<bool> stopping = false;
    const Signals signals({SIGINT, SIGTERM, SIGHUP}, [&](int number) {
      if (number != SIGHUP && stopping.exchange(true)) ::_exit(128 + number);
      woken.release();
    });
    host::run_server(overrides, drain_timeout, read_build_context, [&] {
      woken.acquire();
      return stopping ? host::ServerCommand::stop : host::ServerCommand::reload;
    });
    return 0;
  }
};

}  // namespace

CommandEntry serve_command() { return entry_for<ServeCommand>("serve", "Run the host as a server"); }

}  // namespace sandmoat::cli
