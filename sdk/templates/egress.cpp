// A gateway that wraps another, by default egress-proxy. It counts connections and revocations, as the metrics
// sandmoat_my_connections_total and sandmoat_my_revocations_total. For a proxy of your own, derive from `Egress`, and
// give the descriptor `create` in place of `wrap`. <sandmoat/egress.hpp> has the contract.
#include <sandmoat/forwarding_egress.hpp>

namespace {

using namespace sandmoat;

class MyEgress : public ForwardingEgress {
 public:
  MyEgress(Host& host, const Settings& /*settings*/, std::unique_ptr<Egress> inner)
      : ForwardingEgress(std::move(inner)), host_(host) {}

  void accept(Fd connection, const std::string& address) override {
    host_.count("my_connections", {}, 1);
    inner_->accept(std::move(connection), address);
  }
  void revoked(const std::string& run) override {
    inner_->revoked(run);
    host_.count("my_revocations", {}, 1);
  }

 private:
  Host& host_;
};

}  // namespace

const sandmoat::Descriptor sandmoat_plugin{
    .kind = Egress::kind,
    .name = "my-plugin",
    .version = "0.1.0",
    .summary = "Counts the connections of another gateway",
    .wrap = construct_wrapper<Egress, MyEgress>,
    .wraps = "egress-proxy",
};
