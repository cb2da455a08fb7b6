#pragma once

#include <condition_variable>
#include <list>
#include <map>
#include <thread>

#include "host/async/wait.hpp"
#include "host/sandbox/link.hpp"

namespace sandmoat::host {

/// Speaks the guest's protocol, and runs nothing. A command prints its second argument, and exits at once unless its
/// first is "sleep": that one lasts until it is signalled. Every other request just succeeds.
class FakeGuest {
 public:
  ~FakeGuest() { kill_all(); }

  Fd connect() {
    auto [ours, theirs] = socket_pair(SOCK_STREAM);
    const std::scoped_lock lock(mutex_);
    connections_.emplace_back([this, socket = std::move(ours)](const std::stop_token& stop) mutable {
      Link link(std::move(socket), forever, stop, {});
      try {
        while (true) answer(link, link.receive());
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the host has hung up.
      }
    });
    return std::move(theirs);
  }

  [[nodiscard]] std::size_t requests_of(wire::Type type) {
    const std::scoped_lock lock(mutex_);
    return requests_[type];
  }
  /// From now on, requests of this type fail with `conflict`.
  void refuse(wire::Type type) { refused_ = type; }

 private:
  void answer(Link& link, const wire::Frame& request) {
    if (const std::scoped_lock lock(mutex_); ++requests_[request.type] > 0 && request.type == refused_) {
      return link.send(wire::Failure{code::conflict, "refused"});
    }
    switch (request.type) {
      case wire::Type::ping:
        return link.send(wire::Health());
      case wire::Type::start:
        return link.send(start(wire::decode<wire::Start>(request)));
      case wire::Type::inspect:
        return link.send(inspect(wire::decode<wire::Inspect>(request)));
      case wire::Type::watch:
        return link.send(inspect({wire::decode<wire::Watch>(request).id, true}));
      case wire::Type::get:
        return link.send(wire::Failure{code::not_found, "it has no files"});
      case wire::Type::read:
        return send_output(link, wire::decode<wire::Read>(request));
      case wire::Type::put:
        while (link.receive().type != wire::Type::done) {
        }
        break;
      case wire::Type::signal:
      case wire::Type::halt:
        kill_all();
        break;
      default:
        break;
    }
    link.send(wire::Done());
  }

  wire::Process start(const wire::Start& request) {
    const std::scoped_lock lock(mutex_);
    const auto& argv = request.command.argv;
    ProcessStatus& status = processes_[request.id] = {.id = request.id, .argv = argv, .running = argv.at(0) == "sleep"};
    if (argv.at(0) == "echo") status.stdout_bytes = argv.back().size();
    return {status};
  }

  wire::Process inspect(const wire::Inspect& request) {
    std::unique_lock lock(mutex_);
    const ProcessStatus& status = processes_.at(request.id);
    killed_.wait(lock, [&] { return !request.wait || !status.running; });
    return {status};
  }

  void send_output(Link& link, const wire::Read& request) {
    link.send(wire::Done());
    const std::string output = inspect({request.id, request.follow}).status.argv.at(1);
    if (request.channel == Channel::out) block_on(link.async_send(wire::frame(wire::Type::data, output)));
    link.send(wire::Done());
  }

  void kill_all() {
    const std::scoped_lock lock(mutex_);
    for (auto& [id, status] : processes_) {
      if (std::exchange(status.running, false)) status.exit_code = 137;
    }
    killed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable killed_;
  std::atomic<wire::Type> refused_ = wire::Type::done;
  std::map<wire::Type, std::size_t> requests_;
  std::map<ProcessId, ProcessStatus> processes_;
  std::list<std::jthread> connections_;
};

}  // namespace sandmoat::host
