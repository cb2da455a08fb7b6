#include <csignal>
#include <semaphore>

#include "cli/options.hpp"
#include "cli/terminal.hpp"
#include "host/server/server.hpp"

namespace sandmoat::host::cli {

int serve_command(const Options& options) {
  std::counting_semaphore<> woken(0);
  std::atomic<bool> stopping = false;
  const Signals signals({SIGINT, SIGTERM, SIGHUP}, [&](int number) {
    if (number != SIGHUP && stopping.exchange(true)) ::_exit(128 + number);
    woken.release();
  });
  run_server(options.overrides, [&] {
    woken.acquire();
    return stopping ? ServerCommand::stop : ServerCommand::reload;
  });
  return 0;
}

}  // namespace sandmoat::host::cli
