#include "credentials.hpp"

#include <spawn.h>
#include <sys/wait.h>

#include <csignal>

#include <openssl/err.h>

#include <sandmoat/base64.hpp>
#include <sandmoat/descriptors.hpp>
#include <sandmoat/time.hpp>

#include "json.hpp"

namespace sandmoat::k8s {
namespace {

namespace net = Poco::Net;
using std::chrono::system_clock;
using namespace std::chrono_literals;

constexpr auto exec_limit = 30s;
constexpr std::size_t max_exec_output = 1 * MiB;

pid_t spawn(const ExecPlugin& plugin, const Json& request, const Fd& output) {
  Environment variables = plugin.env;
  variables["KUBERNETES_EXEC_INFO"] = request.dump();
  std::vector<std::string> assignments;
  for (const auto& [name, value] : variables) assignments.emplace_back(name).append("=").append(value);
  for (char** own = environ; *own != nullptr; ++own) {
    if (!variables.contains(std::string(*own, std::strcspn(*own, "=")))) assignments.emplace_back(*own);
  }
  posix_spawn_file_actions_t actions{};
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ::posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
  ::posix_spawn_file_actions_addclosefrom_np(&actions, 3);
  posix_spawnattr_t attributes{};
  ::posix_spawnattr_init(&attributes);
  const sigset_t none{};
  ::posix_spawnattr_setsigmask(&attributes, &none);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  std::vector<std::string> argv = plugin.argv;
  pid_t pid = 0;
  const int failure = ::posix_spawnp(&pid, argv.front().c_str(), &actions, &attributes, as_argv(argv).data(),
                                     as_argv(assignments).data());
  ::posix_spawn_file_actions_destroy(&actions);
  ::posix_spawnattr_destroy(&attributes);
  if (failure == 0) return pid;
  throw Error(code::unavailable, "cannot run the kubeconfig's " + argv.front() + ": " + errno_text(failure) +
                                     (plugin.install_hint.empty() ? "" : ". " + plugin.install_hint));
}

// The `status` of the ExecCredential that it prints. Its stderr is the host's.
Json run(const Cluster& cluster) {
  const ExecPlugin& plugin = cluster.exec;
  Json request{{"apiVersion", plugin.api_version}, {"kind", "ExecCredential"}, {"spec", {{"interactive", false}}}};
  if (plugin.wants_cluster) {
    request["spec"]["cluster"] = {{"server", cluster.server},
                                  {"certificate-authority-data", to_base64(cluster.authority.read())}};
  }
  auto [ours, theirs] = make_pipe();
  const pid_t pid = spawn(plugin, request, theirs);
  theirs.reset();
  std::string output;
  std::array<char, 4096> buffer{};
  int status = 0;
  bool exited = false;
  for (const auto end = std::chrono::steady_clock::now() + exec_limit;
       std::chrono::steady_clock::now() < end && output.size() < max_exec_output;) {
    // Do not wait for the pipe to close: a process that the plugin left running may hold it open.
    const ssize_t size =
        wait_for(ours.get(), POLLIN, exited ? 0 : 50) ? ::read(ours.get(), buffer.data(), buffer.size()) : 0;
    if (size > 0) {
      output.append(buffer.data(), static_cast<std::size_t>(size));
    } else if (exited) {
      break;
    } else if (exited = ::waitpid(pid, &status, WNOHANG) != 0; !exited) {
      ::usleep(1000);
    }
  }
  const std::string who = "the kubeconfig's " + plugin.argv.front();
  if (!exited) {
    ::kill(pid, SIGKILL);
    ::waitpid(pid, nullptr, 0);
    throw Error(code::unavailable, who + " did not finish within 30 seconds and 1MiB of output");
  }
  if (status != 0) throw Error(code::unavailable, who + " failed");
  Json granted = at(Json::parse(output, nullptr, false), {"status"});
  if (text_at(granted, {"token"}).empty() && text_at(granted, {"clientKeyData"}).empty()) {
    throw Error(code::unavailable, who + " printed no ExecCredential with a token or a key");
  }
  return granted;
}

auto reading(const std::string& text) {
  return std::unique_ptr<BIO, int (*)(BIO*)>(::BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), ::BIO_free);
}

// Returns how many there were.
int each_certificate(const std::string& pem, const std::function<void(X509*, int)>& take) {
  const auto source = reading(pem);
  int count = 0;
  while (const std::unique_ptr<X509, void (*)(X509*)> next{::PEM_read_bio_X509(source.get(), nullptr, nullptr, nullptr),
                                                           ::X509_free}) {
    take(next.get(), count++);
  }
  ::ERR_clear_error();
  return count;
}

net::Context::Ptr tls_for(const std::string& authority, const std::string& certificate, const std::string& key) {
  net::Context::Params parameters;
  parameters.verificationMode = net::Context::VERIFY_STRICT;  // The default skips names on loopback.
  parameters.loadDefaultCAs = authority.empty();
  auto tls = Poco::makeAuto<net::Context>(net::Context::TLS_CLIENT_USE, parameters);
  tls->requireMinimumProtocol(net::Context::PROTO_TLSV1_2);
  SSL_CTX* context = tls->sslContext();
  X509_STORE* trusted = ::SSL_CTX_get_cert_store(context);
  ::X509_STORE_set_flags(trusted, X509_V_FLAG_PARTIAL_CHAIN);
  if (each_certificate(authority, [&](X509* one, int /*index*/) { ::X509_STORE_add_cert(trusted, one); }) == 0 &&
      !authority.empty()) {
    throw Error(code::invalid, "the Kubernetes API server's CA is not a certificate as PEM");
  }
  if (certificate.empty() && key.empty()) return tls;
  each_certificate(certificate, [&](X509* one, int index) {
    index == 0 ? ::SSL_CTX_use_certificate(context, one) : SSL_CTX_add1_chain_cert(context, one);
  });
  const auto no_password = [](char* /*buffer*/, int /*size*/, int /*writing*/, void* /*context*/) { return 0; };
  const std::unique_ptr<EVP_PKEY, void (*)(EVP_PKEY*)> parsed(
      ::PEM_read_bio_PrivateKey(reading(key).get(), nullptr, no_password, nullptr), ::EVP_PKEY_free);
  if (!parsed || ::SSL_CTX_use_PrivateKey(context, parsed.get()) != 1 || ::SSL_CTX_check_private_key(context) != 1) {
    ::ERR_clear_error();
    throw Error(code::invalid, "the client certificate for Kubernetes needs its own key, as PEM and with no password");
  }
  return tls;
}

}  // namespace

std::shared_ptr<const Credential> Credentials::current() {
  const std::scoped_lock lock(mutex_);
  const auto now = system_clock::now();
  if (now < stale_at_) return current_;
  const std::string authority = cluster_.authority.read();
  std::string token = cluster_.token.read();
  std::string certificate = cluster_.certificate.read();
  std::string key = cluster_.key.read();
  system_clock::time_point stale_at = now + 1min;
  if (!cluster_.exec.argv.empty() && token.empty() && key.empty()) {
    const Json granted = run(cluster_);
    token = text_at(granted, {"token"});
    certificate = text_at(granted, {"clientCertificateData"});
    key = text_at(granted, {"clientKeyData"});
    const auto expiry = parse_time(text_at(granted, {"expirationTimestamp"}));
    stale_at = expiry ? std::max<system_clock::time_point>(
                            std::min<Time>(*expiry, std::chrono::ceil<Duration>(now + 24h)) - 10s, now + 1s)
                      : now + 24h;
  }
  std::erase_if(token, [](char c) { return c <= ' ' || c > '~'; });
  const std::string certificates = authority + certificate + key;
  current_ = std::make_shared<Credential>(
      token, current_ && certificates == certificates_ ? current_->tls : tls_for(authority, certificate, key));
  certificates_ = certificates;
  stale_at_ = stale_at;
  return current_;
}

void Credentials::refused(const std::shared_ptr<const Credential>& credential) {
  const std::scoped_lock lock(mutex_);
  if (credential == current_) stale_at_ = {};
}

}  // namespace sandmoat::k8s
