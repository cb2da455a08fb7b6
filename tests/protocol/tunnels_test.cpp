#include "protocol/wire/tunnels.hpp"

#include <netinet/in.h>

#include <csignal>
#include <future>
#include <thread>

#include "host/pki/identity.hpp"
#include "tests/support/helpers.hpp"

namespace sandmoat {
namespace {

struct SystemClock : Clock {
  [[nodiscard]] Time now() const override { return std::chrono::floor<Duration>(std::chrono::system_clock::now()); }
};

// The two ends of a TCP connection on loopback.
std::pair<Fd, Fd> tcp_pair() {
  const Fd listener(::socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {.s_addr = htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  Fd client(::socket(AF_INET, SOCK_STREAM, 0));
  checked(::bind(listener.get(), generic, size) + ::listen(listener.get(), 1) +
              ::getsockname(listener.get(), generic, &size),
          "listen");
  checked(::connect(client.get(), generic, size), "connect");
  return {std::move(client), Fd(::accept(listener.get(), nullptr, nullptr))};
}

std::string read_all(const Fd& socket) {
  std::string all;
  std::string buffer(64 * KiB, '\0');
  for (ssize_t size = 0; (size = ::read(socket.get(), buffer.data(), buffer.size())) > 0;)
    all.append(buffer, 0, static_cast<std::size_t>(size));
  return all;
}

// Sends until the other end is seen to be closed.
void flood(const Fd& socket) {
  const std::string piece(64 * KiB, 'x');
  while (::send(socket.get(), piece.data(), piece.size(), MSG_NOSIGNAL) > 0) {
  }
}

// The host's real links, to a stand-in for the guest's listener that shows a key of the test's choice.
class Tunnel : public testing::Test {
 protected:
  struct Ends {
    Fd host;
    Fd guest;
  };

  Tunnel() { static_cast<void>(std::signal(SIGPIPE, SIG_IGN)); }

  Ends open(const std::string& guest_name = "one") {
    const KeyPair pair = authority->server(guest_name);
    folder.write("guest.pem", pair.certificate + pair.key);
    const wire::TlsContext context = wire::tunnel_context();
    ::SSL_CTX_use_certificate_chain_file(context.get(), (folder / "guest.pem").c_str());
    ::SSL_CTX_use_PrivateKey_file(context.get(), (folder / "guest.pem").c_str(), SSL_FILETYPE_PEM);
    ::SSL_CTX_set_verify(context.get(), SSL_VERIFY_NONE, nullptr);
    wire::Tls tls(::SSL_new(context.get()), ::SSL_free);
    ::SSL_set_accept_state(tls.get());
    auto network = tcp_pair();
    auto local = socket_pair(SOCK_STREAM);
    const auto tunnels = std::make_shared<wire::Tunnels>();
    tunnels->add(std::move(tls), std::move(network.second), std::move(local.first));
    guests.emplace_back([tunnels](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        if (wait_for(tunnels->descriptor(), POLLIN, 10)) tunnels->work();
      }
    });
    return {links->secure(std::move(network.first), key), std::move(local.second)};
  }

  test::TemporaryFolder folder;
  SystemClock clock;
  std::unique_ptr<host::Authority> authority = host::identity::open_authority(std::nullopt, folder / "ca.pem", clock);
  std::unique_ptr<host::GuestLinks> links = host::identity::link_guests(*authority);
  std::shared_ptr<host::GuestKey> key = std::make_shared<host::GuestKey>();
  std::vector<std::jthread> guests;
};

TEST_F(Tunnel, CarriesEachWayAfterTheOtherHasEnded) {
  std::string sent;
  for (int i = 0; sent.size() < 8 * MiB; ++i) sent += std::to_string(i);
  Ends ends = open();
  const std::jthread asker([&] {
    write_all(ends.host.get(), sent);
    ::shutdown(ends.host.get(), SHUT_WR);
  });
  const std::jthread answerer([&] {
    write_all(ends.guest.get(), read_all(ends.guest));
    ends.guest.reset();
  });
  EXPECT_TRUE(read_all(ends.host) == sent);
}

TEST_F(Tunnel, AnAnswerToAnUploadThatIsRefusedArrives) {
  for (int round = 0; round < 20; ++round) {
    Ends ends = open();
    auto upload = std::async(std::launch::async, [&] { flood(ends.host); });
    wait_for(ends.guest.get(), POLLIN, -1);
    write_all(ends.guest.get(), "no space");
    ends.guest.reset();
    upload.get();
    EXPECT_EQ(read_all(ends.host), "no space");
  }
}

TEST_F(Tunnel, AGuestSeesItsHostHangUpInTheMiddleOfADownload) {
  Ends ends = open();
  auto download = std::async(std::launch::async, [&] { flood(ends.guest); });
  wait_for(ends.host.get(), POLLIN, -1);
  ends.host.reset();
  download.get();
  EXPECT_TRUE(wait_for(ends.guest.get(), POLLRDHUP, 0));
}

TEST_F(Tunnel, OnlyTheFirstKeyIsEverBelieved) {
  const auto delivered = [&](const std::string& guest_name) {
    const Ends ends = open(guest_name);
    ::send(ends.host.get(), "secret", 6, MSG_NOSIGNAL);
    ::shutdown(ends.host.get(), SHUT_WR);
    return read_all(ends.guest);
  };
  EXPECT_EQ(delivered("one"), "secret");
  EXPECT_EQ(delivered("other"), "");
  EXPECT_EQ(delivered("one"), "secret");
}

}  // namespace
}  // namespace sandmoat
