#include "protocol/wire/tunnels.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <openssl/err.h>

namespace sandmoat::wire {
namespace {

using std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr auto handshake_limit = 30s;  // A guest may have a hundredth of a core.
constexpr auto flush_limit = 60s;      // For what a socket wrote before it closed, while none of it moves.
constexpr auto linger_limit = 5s;      // Closing with input unread could destroy the last answer on its way.
constexpr std::size_t record_size = 16 * KiB;
constexpr int records_per_turn = 16;
// Little may wait in the kernel, so that the guest's kept output covers all that a reader has not really received.
constexpr int socket_buffer = 128 * KiB;

void tune(int socket) {
  const auto set = [&](int level, int option, int value) { ::setsockopt(socket, level, option, &value, sizeof value); };
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  set(SOL_SOCKET, SO_SNDBUF, socket_buffer);
  set(SOL_SOCKET, SO_RCVBUF, socket_buffer);
  // Keep-alive probes detect a server whose machine died without closing the connection.
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, 30);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 10);
  ::fcntl(socket, F_SETFL, O_NONBLOCK);
}

}  // namespace

TlsContext tunnel_context() {
  TlsContext context(::SSL_CTX_new(::TLS_method()), ::SSL_CTX_free);
  if (!context || SSL_CTX_set_min_proto_version(context.get(), TLS1_3_VERSION) != 1) {
    throw Error(code::internal, "OpenSSL has no TLS 1.3");
  }
  ::SSL_CTX_set_num_tickets(context.get(), 0);
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  SSL_CTX_set_mode(context.get(), SSL_MODE_RELEASE_BUFFERS);
  ::SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  return context;
}

class Tunnels::Tunnel {
 public:
  enum class State : std::uint8_t { waiting, busy, over };

  Tunnel(Tls tls, Fd network, Fd local, std::function<void()> secured)
      : network_(std::move(network)), local_(std::move(local)), tls_(std::move(tls)), secured_(std::move(secured)) {
    tune(network_.get());
    ::SSL_set_fd(tls_.get(), network_.get());
  }

  // Registering a descriptor again makes epoll report its current state again.
  void register_with(int events, int operation, std::uint64_t id) const {
    epoll_event event{.events = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, .data = {.u64 = id}};
    for (const int socket : {network_.get(), local_.get()})
      checked(::epoll_ctl(events, operation, socket, &event), "epoll");
  }

  State work() {
    ::ERR_clear_error();
    if (!open_) {
      const int result = ::SSL_do_handshake(tls_.get());
      if (result != 1) return must_wait(result) ? State::waiting : State::over;
      open_ = true;
      deadline_ = steady_clock::time_point::max();
      if (secured_) std::exchange(secured_, nullptr)();
    }
    for (int turn = 0; turn < records_per_turn; ++turn) {
      const bool received = move_in();
      const bool sent = move_out();
      if (broken_) return State::over;
      if (sent && !lingering_) deadline_ = steady_clock::time_point::max();
      if (!received && !sent) return at_rest();
    }
    return State::busy;
  }

  [[nodiscard]] bool overdue(steady_clock::time_point now) const {
    if (now < deadline_) return false;
    const linger reset{.l_onoff = 1, .l_linger = 0};
    ::setsockopt(network_.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    return true;
  }

 private:
  [[nodiscard]] bool must_wait(int result) const {
    const int cause = ::SSL_get_error(tls_.get(), result);
    ::ERR_clear_error();
    return cause == SSL_ERROR_WANT_READ || cause == SSL_ERROR_WANT_WRITE;
  }

  bool move_in() {
    if (in_.empty()) {
      if (in_ended_) return false;
      std::array<char, record_size> buffer;
      const int size = ::SSL_read(tls_.get(), buffer.data(), buffer.size());
      if (size <= 0) {
        in_ended_ = ::SSL_get_error(tls_.get(), size) == SSL_ERROR_ZERO_RETURN;
        if (in_ended_) ::shutdown(local_.get(), SHUT_WR);
        broken_ = !in_ended_ && !must_wait(size);
        return false;
      }
      in_.assign(buffer.data(), static_cast<std::size_t>(size));
    }
    const ssize_t sent = ::send(local_.get(), in_.data(), in_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno == EAGAIN) return false;
    in_.erase(0, sent < 0 ? in_.size() : static_cast<std::size_t>(sent));
    return true;
  }

  bool move_out() {
    if (notified_) return false;
    if (out_.empty()) {
      std::array<char, record_size> buffer;
      const ssize_t size = ::recv(local_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
      if (size < 0 && errno == EAGAIN) return false;
      if (size <= 0) {
        const int result = ::SSL_shutdown(tls_.get());
        notified_ = result >= 0 || !must_wait(result);
        return false;
      }
      out_.assign(buffer.data(), static_cast<std::size_t>(size));
    }
    const int size = ::SSL_write(tls_.get(), out_.data(), static_cast<int>(out_.size()));
    if (size <= 0) {
      notified_ = !must_wait(size);  // What the other side said before it went is still passed on.
      return false;
    }
    out_.clear();
    return true;
  }

  State at_rest() {
    if (in_ended_ && (notified_ || wait_for(network_.get(), POLLRDHUP, 0))) return State::over;
    if (!in_.empty() && wait_for(network_.get(), 0, 0)) return State::over;
    if (!lingering_ && wait_for(local_.get(), 0, 0)) {
      lingering_ = notified_;
      if (lingering_) ::shutdown(network_.get(), SHUT_WR);
      deadline_ = std::min(deadline_, steady_clock::now() + (lingering_ ? linger_limit : flush_limit));
    }
    for (std::string* buffer : {&in_, &out_}) {
      if (buffer->empty()) buffer->shrink_to_fit();
    }
    return State::waiting;
  }

  Fd network_;
  Fd local_;
  Tls tls_;
  std::function<void()> secured_;
  steady_clock::time_point deadline_ = steady_clock::now() + handshake_limit;
  std::string in_;
  std::string out_;
  bool open_ = false;
  bool in_ended_ = false;
  bool notified_ = false;  // Nothing more will be sent.
  bool lingering_ = false;
  bool broken_ = false;
};

Tunnels::Tunnels()
    : events_(checked(::epoll_create1(EPOLL_CLOEXEC), "epoll")),
      timer_(checked(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), "timerfd")) {
  const itimerspec each_second{.it_interval = {.tv_sec = 1}, .it_value = {.tv_sec = 1}};
  checked(::timerfd_settime(timer_.get(), 0, &each_second, nullptr), "timerfd");
  also_wake_for(timer_.get());
}

Tunnels::~Tunnels() = default;

void Tunnels::also_wake_for(int other) const {
  epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.u64 = 0}};
  checked(::epoll_ctl(events_.get(), EPOLL_CTL_ADD, other, &event), "epoll");
}

void Tunnels::add(Tls tls, Fd network, Fd local, std::function<void()> secured) {
  auto tunnel = std::make_unique<Tunnel>(std::move(tls), std::move(network), std::move(local), std::move(secured));
  tunnel->register_with(events_.get(), EPOLL_CTL_ADD, ++last_id_);
  tunnels_[last_id_] = std::move(tunnel);
}

void Tunnels::work() {
  std::array<epoll_event, 64> ready{};
  const int count = ::epoll_wait(events_.get(), ready.data(), ready.size(), 0);
  for (int i = 0; i < count; ++i) {
    const std::uint64_t id = ready.at(static_cast<std::size_t>(i)).data.u64;
    if (std::uint64_t ticks = 0; id == 0 && ::read(timer_.get(), &ticks, sizeof ticks) > 0) {
      std::erase_if(tunnels_, [now = steady_clock::now()](const auto& entry) { return entry.second->overdue(now); });
    }
    const auto found = tunnels_.find(id);
    if (found == tunnels_.end()) continue;
    const Tunnel::State state = found->second->work();
    if (state == Tunnel::State::busy) found->second->register_with(events_.get(), EPOLL_CTL_MOD, id);
    if (state == Tunnel::State::over) tunnels_.erase(found);
  }
}

}  // namespace sandmoat::wire
