// Gives a conformance suite its plugin and its sandboxes, and reports what it finds.
#include <atomic>
#include <csignal>
#include <filesystem>

#include <sandmoat/scope_guard.hpp>

#include "cli/check_broker.hpp"
#include "cli/commands/list.hpp"
#include "cli/options.hpp"
#include "cli/records.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"
#include "host/install/install.hpp"
#include "host/sandbox/proof.hpp"
#include "host/sandbox/support.hpp"
#include "host/server/engine.hpp"
#include "sdk/conformance/suite.hpp"

namespace sandmoat::cli {
namespace {

constexpr int status_broken = 1;
constexpr unsigned seconds_per_promise = 300;

// A plugin runs in this process, so a crash or a hang can be reported only from a signal handler.
std::array<char, 512> current_promise{};

void report_fatal(int number) {
  const char* what = number == SIGALRM ? "sandmoat: the plugin hung while this was checked: "
                                       : "sandmoat: the plugin crashed while this was checked: ";
  for (const char* text : {what, static_cast<const char*>(current_promise.data()), "\n"}) {
    if (::write(STDERR_FILENO, text, std::strlen(text)) < 0) break;
  }
  ::_exit(status_broken);
}

// The suite replaces this host's matcher, to see whether a plugin really uses it.
class ExaminedHost : public host::PluginHost {
 public:
  using PluginHost::PluginHost;
  [[nodiscard]] const Matcher& matcher() const override { return *matcher_; }
  void set_matcher(const Matcher& matcher) { matcher_ = &matcher; }

 private:
  std::atomic<const Matcher*> matcher_ = &core::matcher();
};

class Examination : public conformance::Examiner {
 public:
  Examination(const host::Config& config, bool quiet) : config_(config), host_(config), quiet_(quiet) {}

  bool promise(const std::string& text, const std::function<void()>& test) override {
    current_promise.fill('\0');
    text.copy(current_promise.data(), current_promise.size() - 1);
    Json cause;
    ::alarm(seconds_per_promise);
    try {
      test();
    } catch (const std::exception& error) {
      cause = printable(error.what());
    } catch (...) {
      cause = "it threw something that is not an exception";
    }
    items.push_back({{"promise", text}, {"kept", cause.is_null()}, {"cause", cause}});
    if (!quiet_)
      print(cause.is_null() ? "ok      " + text + "\n" : "BROKEN  " + text + ": " + std::string(cause) + "\n");
    return cause.is_null();
  }

  Host& host() override { return host_; }
  void set_matcher(const Matcher& matcher) override { host_.set_matcher(matcher); }
  [[nodiscard]] const Descriptor& descriptor() const override { return *config_.examined.plugin.descriptor; }
  std::unique_ptr<Plugin> create() override { return config_.examined.create<Plugin>(host_); }
  std::unique_ptr<Runtime> runtime() override { return config_.runtime.create<Runtime>(host_); }

  SandboxSpec blank_spec() override {
    const auto& identity = host::load_module<host::IdentityModule>();
    authority_ = identity.open_authority(std::nullopt, config_.state_dir + "/check.pem", host_);
    core::Policy policy;
    policy.files[host::support_name] = host::prepare_support(config_.state_dir, authority_->certificate());
    policy.trust = authority_->certificate();
    if (host_.sandboxes_are_remote()) links_ = identity.link_guests(*authority_);
    return core::spec_for(config_.policy.templates.at(core::default_name), {}, {.id = core::default_name}, policy);
  }

  conformance::Visit visit(Runtime& runtime, const Sandbox& sandbox) override {
    auto guest = client(runtime, sandbox.name, Container::agent);
    if (!sandbox.canary.empty()) host::prove_confined(*guest, sandbox, host_, {});
    wire::Configure settings = host::settings_for(sandbox, {}, "check", {});
    guest->configure(settings, {});
    const auto end_guest = [&client = *guest] { client.quit(); };
    return {std::move(guest), std::move(settings.env), end_guest};
  }

  std::unique_ptr<conformance::Broker> broker(Runtime& runtime) override {
    return make_check_broker(host_, runtime, *authority_, [this, &runtime](const std::string& sandbox) {
      return client(runtime, sandbox, Container::sidecar);
    });
  }

  Json items = Json::array();

 private:
  std::unique_ptr<host::GuestClient> client(Runtime& runtime, const std::string& sandbox, Container container) {
    const auto connect = [this, &runtime, sandbox, container, key = std::make_shared<host::GuestKey>()] {
      Fd connection = runtime.connect(sandbox, container);
      return links_ ? links_->secure(std::move(connection), key) : std::move(connection);
    };
    return std::make_unique<host::GuestClient>(connect, config_.guest_timeout);
  }

  const host::Config& config_;
  ExaminedHost host_;
  bool quiet_;
  std::unique_ptr<host::Authority> authority_;
  std::unique_ptr<host::GuestLinks> links_;
};

struct PluginsCheckCommand : Command {
  std::string library;
  bool json = false;
  host::Overrides given;

  void declare(Flags& flags) override {
    flags.argument("LIBRARY", library, "Its path, or the name of a bundled plugin or of an instance");
    declare_json(flags, json);
    declare_config_file(flags, given);
    declare_host(flags, given);
  }

  [[nodiscard]] int execute() const override {
    host::Overrides overrides = given;
    overrides.examined =
        library.find_first_of("/.") == std::string::npos ? library : std::filesystem::absolute(library).string();
    if (library.empty()) throw Error(code::invalid, "name a library, or a bundled plugin");
    std::string scratch = std::filesystem::temp_directory_path() / "sandmoat-check-XXXXXX";
    if (::mkdtemp(scratch.data()) == nullptr) checked(-1, scratch);
    const ScopeGuard clean_up([&] {
      std::error_code ignored;
      std::filesystem::remove_all(scratch, ignored);
    });
    overrides.state_dir = scratch;
    const host::Config config = host::load_config(overrides, host::Role::embedded);

    for (const int number : {SIGALRM, SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL}) {
      static_cast<void>(std::signal(number, report_fatal));
    }
    Examination examination(config, json);
    host::load_module<conformance::Module>().examine(examination);
    const auto broken =
        std::ranges::count_if(examination.items, [](const Json& item) { return item.at("kept") == false; });
    const Descriptor& about = examination.descriptor();
    if (json) {
      print_json({{"name", about.name}, {"kind", about.kind}, {"ok", broken == 0}, {"items", examination.items}});
    } else {
      print(printable(about.name) + (broken == 0 ? " kept all " : " broke " + std::to_string(broken) + " of ") +
            std::to_string(examination.items.size()) + " promises\n");
    }
    return broken == 0 ? 0 : status_broken;
  }
};

}  // namespace

CommandEntry plugins_check_command() {
  return entry_for<PluginsCheckCommand>("plugins check", "Check that a plugin keeps the promises of its kind");
}

}  // namespace sandmoat::cli
