#include "host/control/ports.hpp"

#include "host/control/parts.hpp"

namespace sandmoat::host {
namespace {

// Keeps the run from being idle for as long as it is open.
class OpenPort : public Duplex {
 public:
  OpenPort(WorkingSandbox sandbox, std::unique_ptr<Duplex> connection)
      : sandbox_(std::move(sandbox)), connection_(std::move(connection)) {}

  Task<std::string> next() override { return connection_->next(); }
  Task<> write(std::string bytes) override { return connection_->write(std::move(bytes)); }
  Task<> close_write() override { return connection_->close_write(); }

 private:
  WorkingSandbox sandbox_;
  std::unique_ptr<Duplex> connection_;
};

}  // namespace

std::unique_ptr<Duplex> connect_to_port(const WorkingSandbox& sandbox, std::uint16_t port,
                                        const std::stop_token& stop) {
  auto connection = sandbox->guest().open_port(port, stop);
  sandbox->record_before(PortConnected{port});
  return std::make_unique<OpenPort>(sandbox, std::move(connection));
}

}  // namespace sandmoat::host
