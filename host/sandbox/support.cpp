#include "host/sandbox/support.hpp"

#include <sys/stat.h>

#include <filesystem>

#include <sandmoat/digest.hpp>
#include <sandmoat/model_apis.hpp>
#include <sandmoat/scope_guard.hpp>
#include <sandmoat/streams.hpp>

#include "core/services.hpp"
#include "host/input/environment.hpp"
#include "host/input/pem.hpp"
#include "host/input/text.hpp"
#include "host/install/install.hpp"
#include "host/install/private_file.hpp"
#include "host/pki/identity.hpp"
#include "host/sandbox/java_key_store.hpp"

namespace sandmoat::host {
namespace {

namespace fs = std::filesystem;

constexpr const char* all_authorities = "ca-bundle.pem";
static_assert(std::string_view(ca_bundle).ends_with(all_authorities));
constexpr const char* added_authorities = "ca.pem";
constexpr const char* java_authorities = "cacerts";
constexpr const char* nss_authorities = "cert9.db";
constexpr const char* git_settings = "gitconfig";
// git reads these before all of its other settings, so an author that is set anywhere else wins.
constexpr const char* git_settings_text = R"([user]
	name = sandmoat agent
	email = agent@sandmoat.invalid
[include]
	path = /etc/gitconfig
)";

// Empty where the system has none.
std::string system_bundle() {
  for (const std::string& path : {variable("SSL_CERT_FILE"), std::string("/etc/ssl/certs/ca-certificates.crt"),
                                  std::string("/etc/pki/tls/certs/ca-bundle.crt"), std::string("/etc/ssl/cert.pem")}) {
    if (::access(path.c_str(), R_OK) == 0) return path;
  }
  return "";
}

std::string inside(const char* name) { return std::string(files_folder) + "/" + support_name + "/" + name; }

}  // namespace

std::string prepare_support(const std::string& state_dir, const std::string& authorities) {
  const std::string system = system_bundle();
  struct stat status{};
  ::stat(system.c_str(), &status);
  const std::string sources = SANDMOAT_VERSION + authorities + git_settings_text + system + " " +
                              std::to_string(status.st_mtime) + " " + std::to_string(status.st_size);
  std::string folder = state_dir + "/support/" + sha256_hex(sources).substr(0, 16);
  if (::access(folder.c_str(), F_OK) == 0) return folder;

  const std::string bundle = certificates_in(read_file(system, 16 * MiB).value_or("")) + authorities;
  const Labels files{{all_authorities, bundle},
                     {added_authorities, authorities},
                     {java_authorities, java_key_store(base64_blocks(bundle))},
                     {nss_authorities, load_module<IdentityModule>().nss_database(authorities)},
                     {git_settings, git_settings_text}};
  ::mkdir((state_dir + "/support").c_str(), 0700);  // A failure shows in the next step.
  std::error_code ignored;
  std::string draft = folder + ".XXXXXX";
  if (::mkdtemp(draft.data()) == nullptr) checked(-1, folder);
  const ScopeGuard clean_up([&] { fs::remove_all(draft, ignored); });
  for (const auto& [name, text] : files) {
    const std::string path = draft + "/" + name;
    write_private_file(path, text, Placing::replace);
    checked(::chmod(path.c_str(), 0644), path);
  }
  checked(::chmod(draft.c_str(), 0755), draft);
  // Another host may have been first.
  if (::rename(draft.c_str(), folder.c_str()) < 0 && errno != ENOTEMPTY && errno != EEXIST) checked(-1, folder);
  return folder;
}

// The file names no CA, so it stays right if it is ever carried to a sandbox with other CAs.
void show_authorities_to_chromium(GuestClient& guest) {
  const std::string modules =
      "library=libsoftokn3.so\nname=sandmoat\nparameters=configdir=sql:" + inside("") + " flags=readOnly,noKeyDB\n";
  const tree::Entry file{
      .path = "/home/agent/.pki/nssdb/pkcs11.txt", .kind = tree::Kind::file, .mode = 0600, .size = modules.size()};
  const std::unique_ptr<Body> contents = body_of(std::make_shared<StringReader>(modules));
  block_on(guest.put_one(file, contents.get()));
}

ModelRoute route_to(const Model& model, const std::string& gateway) {
  const bool official = model.url.server.host == facts_of(model.api).host;
  return {model.name,
          model.api,
          model.model,
          "http://" + gateway + "/models/" + model.name,
          official,
          model.context_window,
          model.max_output_tokens};
}

namespace {

std::string search_path_of(const Sandbox& sandbox) {
  return sandbox.env.contains("PATH") ? sandbox.env.at("PATH")
                                      : "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
}

// Adds the variables that lead programs to the gateway, and have them trust it. Those that `env` has stay.
void point_at_gateway(Environment& env, const Sandbox& sandbox, const Grants& grants) {
  const std::string gateway = gateway_url(sandbox);
  const std::string url = "http://" + gateway;
  const std::string address = gateway.substr(0, gateway.rfind(':'));
  env["SANDMOAT_GATEWAY"] = url;
  for (const char* name : {"HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"}) env.emplace(name, url);
  const std::string own = "localhost,127.0.0.1,::1,0.0.0.0," + sandbox.name + "," + sandbox.address;
  for (const char* name : {"NO_PROXY", "no_proxy"})
    env.emplace(name, address == "127.0.0.1" ? own : own + "," + address);
  for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO",
                           "AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"}) {
    env.emplace(name, inside(all_authorities));
  }
  env.emplace("NODE_EXTRA_CA_CERTS", inside(added_authorities));
  // This variable holds several options, so the caller's own follow ours.
  std::string& java_options = env["JAVA_TOOL_OPTIONS"];
  java_options.insert(0, "-Djavax.net.ssl.trustStore=" + inside(java_authorities) + (java_options.empty() ? "" : " "));

  for (const Model& model : grants.models) {
    // The clients insist on a key. The gateway replaces it.
    env.emplace(facts_of(model.api).key_variable, "sandmoat");
    env.emplace(facts_of(model.api).url_variable, route_to(model, gateway).url);
  }
}

}  // namespace

std::string gateway_url(const Sandbox& sandbox) {
  return sandbox.has_sidecar ? sandbox.gateway : "127.0.0.1:" + std::to_string(wire::relay_port);
}

Environment with_service_variables(Environment env, const Sandbox& sandbox, const Grants& grants,
                                   const core::Policy& policy) {
  env.merge(core::service_variables(grants.services, "http://" + gateway_url(sandbox), policy));
  return env;
}

Sandbox with_search_path(Sandbox sandbox, const std::vector<std::string>& folders) {
  if (!folders.empty()) sandbox.env["PATH"] = join(folders, ":") + ":" + search_path_of(sandbox);
  return sandbox;
}

wire::Configure settings_for(const Sandbox& sandbox, Environment env, const std::string& key, const Grants& grants) {
  point_at_gateway(env, sandbox, grants);
  // The system is read-only, so both installers are sent to the home folder.
  env.insert({{"NPM_CONFIG_PREFIX", "/home/agent/.local"}, {"PIP_BREAK_SYSTEM_PACKAGES", "1"}});
  if (!key.empty()) env["SANDMOAT_RUN_KEY"] = key;
  env.insert({{"HOME", "/home/agent"},
              {"USER", "agent"},
              {"LOGNAME", "agent"},
              {"PATH", "/home/agent/.local/bin:/.sandmoat/bin:" + search_path_of(sandbox)}});
  env.insert(sandbox.env.begin(), sandbox.env.end());
  env.insert({{"LANG", "C.UTF-8"}, {"GIT_CONFIG_SYSTEM", inside(git_settings)}});
  env["SANDMOAT_PATH"] = env.at("PATH");  // A login shell's profile resets PATH, and ours then restores it from this.
  return {.env = std::move(env), .gateway = sandbox.gateway, .relay = !sandbox.has_sidecar, .key = key};
}

}  // namespace sandmoat::host
