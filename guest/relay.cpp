#include "guest/relay.hpp"

#include <boost/asio/write.hpp>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/egress.hpp>

#include "guest/address.hpp"

namespace sandmoat::guest {
namespace {

constexpr long max_connections = 512;

}  // namespace

void Relay::configure(const wire::Configure& settings) {
  gateway_ = settings.gateway;
  key_ = settings.key;
  if (!settings.relay || listening_) return;
  Descriptor listener = listen_at(loop_.get_executor(), parse_address("127.0.0.1:" + std::to_string(wire::relay_port)));
  if (!listener.is_open()) checked(-1, "the relay");
  listening_ = true;
  accept(std::make_shared<Descriptor>(std::move(listener)), std::bind_front(&Relay::forward, this));
}

Task<Descriptor> Relay::connect(std::string request) const {
  if (listening_) request.insert(0, std::string(key_preamble) + key_ + "\r\n");
  Descriptor gateway = co_await connect_to(gateway_);
  co_await asio::async_write(gateway, asio::buffer(request), asio::use_awaitable);
  co_return gateway;
}

SpliceToken Relay::take_place() const { return connections_.use_count() > max_connections ? nullptr : connections_; }

void Relay::accept(std::shared_ptr<Descriptor> listener, Server serve) const {
  asio::co_spawn(loop_, accept_all(std::move(listener), std::move(serve)), asio::detached);
}

Task<> Relay::accept_all(std::shared_ptr<Descriptor> listener, Server serve) const {
  Condition pause;
  while (listener->is_open()) {
    co_await listener->async_wait(Descriptor::wait_read, asio::use_awaitable);
    const int client = take_place() ? ::accept4(listener->native_handle(), nullptr, nullptr, SOCK_CLOEXEC) : -1;
    if (client >= 0) {
      asio::co_spawn(loop_, serve(Descriptor(loop_, client), connections_), asio::detached);
    } else {
      co_await pause.wait(std::chrono::milliseconds(5));
    }
  }
}

Task<> Relay::forward(Descriptor client, SpliceToken place) const {
  Descriptor gateway = co_await connect("");
  splice(std::move(client), std::move(gateway), place);
}

}  // namespace sandmoat::guest
