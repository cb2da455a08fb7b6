#include "guest/sidecar.hpp"

#include <netinet/tcp.h>
#include <sys/prctl.h>

#include <algorithm>
#include <csignal>
#include <memory>
#include <random>
#include <sstream>
#include <thread>

#include <openssl/ssl.h>

#include <sandmoat/launch_protocol.hpp>
#include <sandmoat/runtime.hpp>

#include "guest/address.hpp"
#include "protocol/wire/protocol.hpp"

namespace sandmoat::guest {
namespace {

using std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr auto attest_limit = 60s;
constexpr auto hello_limit = 10s;
constexpr std::size_t max_reply = 4 * KiB;

struct Lease {
  std::string capability;
  Duration length{};
};

// Small requests to the broker, each on a connection of its own.
class BrokerClient {
 public:
  BrokerClient(const std::string& address, const std::string& ca_file) : address_(parse_address(address)) {
    ::OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_LOAD_SSL_STRINGS | OPENSSL_INIT_NO_ATEXIT,
                       nullptr);
    context_.reset(::SSL_CTX_new(::TLS_client_method()));
    if (!context_ || ::SSL_CTX_load_verify_file(context_.get(), ca_file.c_str()) != 1 ||
        ::X509_VERIFY_PARAM_set1_host(::SSL_CTX_get0_param(context_.get()), broker_name, 0) != 1 ||
        SSL_CTX_set_min_proto_version(context_.get(), TLS1_3_VERSION) != 1) {
      throw Error(code::invalid, "cannot read the broker's CA");
    }
    // A configured CA may be an intermediate one.
    ::X509_VERIFY_PARAM_set_flags(::SSL_CTX_get0_param(context_.get()), X509_V_FLAG_PARTIAL_CHAIN);
    ::SSL_CTX_set_verify(context_.get(), SSL_VERIFY_PEER, nullptr);
  }

  // Throws `forbidden` for a refusal, and `unavailable` for what is worth trying again.
  [[nodiscard]] std::string post(const std::string& route, const std::string& headers) const {
    const Fd socket(checked(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
    const timeval timeout{.tv_sec = 10};
    const int on = 1;
    for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
      ::setsockopt(socket.get(), SOL_SOCKET, option, &timeout, sizeof timeout);
    }
    ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    const std::unique_ptr<SSL, void (*)(SSL*)> tls(::SSL_new(context_.get()), ::SSL_free);
    const std::string request = "POST " + route + " HTTP/1.1\r\nHost: " + broker_name + "\r\n" + headers + "\r\n";
    std::string reply;
    if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address_), sizeof address_) == 0 && tls &&
        ::SSL_set_fd(tls.get(), socket.get()) == 1 && ::SSL_connect(tls.get()) == 1 &&
        ::SSL_write(tls.get(), request.data(), static_cast<int>(request.size())) > 0) {
      std::array<char, max_reply> buffer{};
      // The body is one line.
      for (std::size_t size = 0; !is_whole(reply) && reply.size() < max_reply &&
                                 ::SSL_read_ex(tls.get(), buffer.data(), buffer.size(), &size) == 1;) {
        reply.append(buffer.data(), size);
      }
    }
    if (!is_whole(reply)) {
      const long verdict = tls ? ::SSL_get_verify_result(tls.get()) : X509_V_OK;
      if (verdict == X509_V_OK) throw Error(code::unavailable, "the broker did not answer");
      throw Error(code::forbidden,
                  std::string("the broker's certificate: ") + ::X509_verify_cert_error_string(verdict));
    }
    std::string body = reply.substr(reply.find("\r\n\r\n") + 4);
    body.pop_back();
    if (reply.starts_with("HTTP/1.1 200 ")) return body;
    throw Error(reply.starts_with("HTTP/1.1 403 ") ? code::forbidden : code::unavailable, "the broker said: " + body);
  }

  // Asks until there is an answer or a refusal, or `end` has come.
  [[nodiscard]] std::string ask(const std::string& route, const std::string& headers,
                                steady_clock::time_point end) const {
    for (const auto began = steady_clock::now();;) {
      try {
        return post(route, headers);
      } catch (const Error& error) {
        // At first the platform is usually a moment away from showing the sandbox as running.
        const auto now = steady_clock::now();
        const auto pause = std::clamp<steady_clock::duration>((now - began) / 10, 20ms, 5s);
        if (error.code() != code::unavailable || now + pause >= end) throw;
        std::this_thread::sleep_for(pause);
      }
    }
  }

  [[nodiscard]] Lease lease(const std::string& route, const std::string& headers, steady_clock::time_point end) const {
    Lease granted;
    std::int64_t milliseconds = 0;
    if (!(std::istringstream(ask(route, headers, end)) >> granted.capability >> milliseconds)) throw wire::malformed();
    granted.length = Duration(milliseconds);
    return granted;
  }

 private:
  static bool is_whole(const std::string& reply) {
    return reply.find("\r\n\r\n") != std::string::npos && reply.ends_with('\n') && !reply.ends_with("\r\n");
  }

  sockaddr_in address_;
  std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> context_{nullptr, ::SSL_CTX_free};
};

std::string contents(const std::string& path) {
  const auto text = read_file(path, 64 * KiB);
  if (!text) checked(-1, path);
  return text.value_or("");
}

void receive_exactly(const Fd& connection, std::span<char> buffer) {
  if (::recv(connection.get(), buffer.data(), buffer.size(), MSG_WAITALL) != std::ssize(buffer)) {
    throw wire::malformed();
  }
}

Lease attest(const SidecarOptions& options, const BrokerClient& broker, const wire::Attest& claim) {
  const std::string headers = "Authorization: Bearer " + contents(options.folder + "/" + launch::token_file) +
                              "\r\nSandmoat-Sandbox: " + claim.sandbox + "\r\nSandmoat-Bootstrap: " + claim.bootstrap +
                              "\r\n";
  return broker.lease("/attest", headers, steady_clock::now() + attest_limit);
}

Lease await_claim(const SidecarOptions& options, const BrokerClient& broker) {
  const Fd connection = receive_with_fd(options.host_socket).fd;
  std::array<char, wire::header_size> header{};
  receive_exactly(connection, header);
  wire::Frame request = wire::open_frame(header, max_reply);
  receive_exactly(connection, request.payload);
  try {
    Lease lease = attest(options, broker, wire::decode<wire::Attest>(request));
    write_all(connection.get(), wire::frame(wire::Done{}));
    return lease;
  } catch (const Error& error) {
    write_all(connection.get(), wire::frame(wire::Failure{error.code(), error.what()}));
    throw;
  }
}

}  // namespace

void run_sidecar(const SidecarOptions& options) {
  checked(::prctl(PR_SET_DUMPABLE, 0), "cannot stop tracing");
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  const BrokerClient broker(options.broker, options.folder + "/" + launch::trust_file);
  const std::string bootstrap = read_file(options.folder + "/" + launch::bootstrap_file, 4 * KiB).value_or("");
  // A first handshake is the slow one. A pooled sandbox gets it over with, and so also shows that it could be attested.
  if (bootstrap.empty()) static_cast<void>(broker.ask("/hello", "", steady_clock::now() + hello_limit));
  if (const int failure = send_with_fd(options.host_socket, launch::ready_message, -1); failure != 0) {
    throw file_error("the host's socket", failure);
  }

  Lease lease =
      bootstrap.empty() ? await_claim(options, broker) : attest(options, broker, {options.sandbox, bootstrap});
  write_all(options.release, launch::release_message);
  std::random_device random;
  while (true) {
    const auto granted = steady_clock::now();
    std::this_thread::sleep_for(lease.length * std::uniform_int_distribution(76, 84)(random) / 100);
    try {
      lease = broker.lease("/renew", "Authorization: Bearer " + lease.capability + "\r\n", granted + lease.length);
    } catch (const Error&) {
      break;
    }
  }
  // The identity is over. Exiting would take the sandbox along, and with it artifacts that may still be read.
  while (true) ::pause();
}

}  // namespace sandmoat::guest
