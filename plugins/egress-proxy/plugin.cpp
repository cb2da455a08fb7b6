// This small plugin loads the gateway itself when the first connection arrives. Most short runs make no connection, and
// so never pay for loading OpenSSL.
#include <sys/resource.h>

#include <mutex>

#include "gateway.hpp"

namespace sandmoat::egress {
namespace {

std::int64_t setting(const Settings& settings, const std::string& name, std::int64_t fallback, std::int64_t least,
                     std::int64_t most, const char* range) {
  const std::int64_t value = settings.get<std::int64_t>(name).value_or(fallback);
  if (value < least || value > most) {
    throw Error(code::invalid, "`plugin.egress-proxy." + name + "` must be from " + range);
  }
  return value;
}

// A connection can take two descriptors, one for each side. So a third are left for everything else.
std::int64_t default_shared_connections() {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  return static_cast<std::int64_t>(std::min<rlim_t>(files.rlim_cur / 3, 65'536));
}

class EgressProxy : public Egress {
 public:
  EgressProxy(Host& host, const Settings& settings) : host_(host) {
    const auto size = [&](const char* name, std::size_t fallback, std::int64_t least, std::int64_t most,
                          const char* range) {
      return static_cast<std::size_t>(setting(settings, name, static_cast<std::int64_t>(fallback), least, most, range));
    };
    limits_.connections = size("max_connections", limits_.connections, 1, 65'536, "1 to 65536");
    limits_.shared_connections =
        setting(settings, "shared_connections", default_shared_connections(), 1, 1'000'000, "1 to 1000000");
    limits_.header = size("max_header", limits_.header, 1 * KiB, 1 * MiB, "1KiB to 1MiB");
    limits_.idle = Duration(setting(settings, "idle_timeout", limits_.idle.count(), 1000, 172'800'000, "1s to 48h"));
  }

  void start(Gatekeeper& gatekeeper, Issuer& issuer, const Network& network) override {
    setup_ = std::make_unique<Setup>(Setup{host_, gatekeeper, issuer, network, limits_});
  }
  void accept(Fd connection, const std::string& address) override {
    const std::scoped_lock lock(mutex_);
    try {
      if (!gateway_) gateway_ = load().start(*setup_);
      gateway_->accept(std::move(connection), address);
    } catch (const std::exception& error) {
      host_.log(LogLevel::error, std::string("the gateway cannot start: ") + error.what());
    }
  }
  void revoked(const std::string& run) override {
    const std::scoped_lock lock(mutex_);
    if (gateway_) gateway_->revoked(run);
  }
  void changed(const std::string& run) override {
    const std::scoped_lock lock(mutex_);
    if (gateway_) gateway_->changed(run);
  }

 private:
  [[nodiscard]] const GatewayModule& load() const {
    const auto* module = static_cast<const GatewayModule*>(host_.load_part("gateway.so", "sandmoat_gateway"));
    if (std::string_view(module->version) != SANDMOAT_VERSION) {
      throw Error(code::internal, host_.part("gateway.so") + " belongs to another release");
    }
    return *module;
  }

  Host& host_;
  Limits limits_;
  std::unique_ptr<Setup> setup_;
  std::mutex mutex_;
  std::unique_ptr<Gateway> gateway_;
};

constexpr std::array settings{
    Setting{"max_connections", SettingType::integer, "Open connections, for each sandbox. Default: 256."},
    Setting{"shared_connections", SettingType::integer,
            "Open connections that projects share, beyond each sandbox's first 16. Default: a third of the limit on "
            "open files, up to 65536."},
    Setting{"max_header", SettingType::size, "A request's line and headers. Default: 32KiB."},
    Setting{"idle_timeout", SettingType::duration, "Closes a stream or tunnel that carries nothing. Default: 15m."},
};
constexpr std::array capabilities{"inspect"};

}  // namespace
}  // namespace sandmoat::egress

const sandmoat::Descriptor sandmoat_plugin{
    .kind = sandmoat::Egress::kind,
    .name = "egress-proxy",
    .version = SANDMOAT_VERSION,
    .summary = "The gateway: allow-lists, credentials and model budgets",
    .settings = sandmoat::egress::settings,
    .capabilities = sandmoat::egress::capabilities,
    .create = sandmoat::construct<sandmoat::egress::EgressProxy>,
};
