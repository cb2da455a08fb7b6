#pragma once

#include <map>
#include <memory>

#include <sandmoat/egress.hpp>
#include <sandmoat/secrets.hpp>

#include "host/config/configured_plugin.hpp"
#include "host/input/secret_reference.hpp"

namespace sandmoat::host {

/// The `secrets` plugins. They start while the configuration is being read, before there is a host for the others.
class SecretSources {
 public:
  SecretSources();
  ~SecretSources();
  SecretSources(const SecretSources&) = delete;
  SecretSources& operator=(const SecretSources&) = delete;

  /// Starts one more. No other thread may be using this object.
  void add(const ConfiguredPlugin& source, const std::string& state_dir, const Network& network);
  /// Sends their log and their metrics to `host`. While that is null, only their warnings are kept, on stderr.
  void report_to(Host* host);

  /// Its errors are as those of `SecretReader`, and keep the plugin's code.
  FetchedSecret fetch(const SecretReference& reference, const std::stop_token& stop);

 private:
  class EarlyHost;

  std::unique_ptr<EarlyHost> host_;
  std::unique_ptr<HttpClient> client_;
  std::map<std::string, std::unique_ptr<SecretSource>> sources_;
};

}  // namespace sandmoat::host
