#pragma once

#include <functional>
#include <memory>
#include <string>

#include <sandmoat/guest.hpp>
#include <sandmoat/runtime.hpp>
#include <sandmoat/store.hpp>

/// The promises of each kind of plugin, as tests. They know the SDK alone, and `sandmoat plugins check` runs them.
namespace sandmoat::conformance {

struct Visit {
  std::unique_ptr<Guest> guest;
  Environment env;                  ///< What the sandbox's processes have.
  std::function<void()> end_guest;  ///< Has the guest exit, as if it had crashed.
};

/// The host's real broker, with records of its own.
class Broker : public Interface {
 public:
  /// Records a pending epoch for the sandbox, and returns its bootstrap value.
  virtual std::string open(const SandboxSpec& spec) = 0;
  /// Takes a connection to `Exit::broker`. It does not block.
  virtual void accept(Fd connection, const std::string& address) = 0;
  /// Gives a pooled sandbox's sidecar its bootstrap value. Throws unless the sidecar says that it was attested.
  virtual void deliver(const std::string& sandbox, const std::string& bootstrap) = 0;
  virtual std::optional<Epoch> epoch(const std::string& bootstrap) = 0;
  /// The platform token that was last shown for a sandbox, or empty if none was.
  virtual std::string token_of(const std::string& sandbox) = 0;
};

/// What a suite needs from the host.
class Examiner : public Interface {
 public:
  /// Runs `test`, which throws if the promise is broken, and reports the outcome. False if it was broken.
  virtual bool promise(const std::string& text, const std::function<void()>& test) = 0;
  /// Its state folder is a new one, which is thrown away afterwards.
  virtual Host& host() = 0;
  /// Has `Host::matcher` give `matcher` from now on. It must outlive the plugins that use it.
  virtual void set_matcher(const Matcher& matcher) = 0;
  [[nodiscard]] virtual const Descriptor& descriptor() const = 0;
  /// A new instance of the plugin that is being checked.
  virtual std::unique_ptr<Plugin> create() = 0;
  /// A new instance of the configured runtime, or of the plugin if that is one.
  virtual std::unique_ptr<Runtime> runtime() = 0;
  /// The default template's image and placement, and the files and trust that every sandbox has.
  virtual SandboxSpec blank_spec() = 0;
  /// Connects to a new sandbox's guest and sets it up, as for a run. `runtime` must outlive the result.
  virtual Visit visit(Runtime& runtime, const Sandbox& sandbox) = 0;
  /// A broker for sandboxes that are made from the last `blank_spec`. `runtime` must outlive it.
  virtual std::unique_ptr<Broker> broker(Runtime& runtime) = 0;
};

struct Module {
  static constexpr const char* file = "conformance.so";
  static constexpr const char* symbol = "sandmoat_conformance";

  const char* version;
  void (*examine)(Examiner& examiner);
};

void examine_runtime(Examiner& examiner);
void examine_store(Examiner& examiner);
void examine_epoch_store(Examiner& examiner);
void examine_egress(Examiner& examiner);
void examine_harness(Examiner& examiner);
void examine_service(Examiner& examiner);
void examine_auth(Examiner& examiner);
void examine_secrets(Examiner& examiner);
void examine_policy(Examiner& examiner);
void examine_sink(Examiner& examiner);

}  // namespace sandmoat::conformance
