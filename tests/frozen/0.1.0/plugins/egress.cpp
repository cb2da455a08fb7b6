// A gateway that adds to egress-proxy: it counts connections, as the metric sandmoat_my_connections_total. For a
// proxy of your own, replace the calls to `inner_`. <sandmoat/egress.hpp> has the contract.
#include <sandmoat/egress.hpp>

#include "bundled.hpp"

namespace {

using namespace sandmoat;

class MyEgress : public Egress {
 public:
  MyEgress(Host& host, const Settings& /*settings*/) : host_(host), inner_(bundled<Egress>(host, "egress-proxy")) {}

  void start(Gatekeeper& gatekeeper, Issuer& issuer, const Network& network) override {
    inner_->start(gatekeeper, issuer, network);
  }
  void accept(Fd connection, const std::string& address) override {
    host_.count("my_connections", {}, 1);
    inner_->accept(std::move(connection), address);
  }
  void revoked(const std::string& run) override { inner_->revoked(run); }
  void changed(const std::string& run) override { inner_->changed(run); }

 private:
  Host& host_;
  std::unique_ptr<Egress> inner_;
};

}  // namespace

const sandmoat::Descriptor sandmoat_plugin{
    .kind = Egress::kind,
    .name = "my-plugin",
    .version = "0.1.0",
    .summary = "The bundled gateway, with a count of connections",
    .create = construct<MyEgress>,
};
