#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>

#include <sandmoat/guest.hpp>
#include <sandmoat/runtime.hpp>

#include "host/async/body.hpp"
#include "host/async/wait.hpp"
#include "host/sandbox/link.hpp"
#include "host/sandbox/listings.hpp"

namespace sandmoat::host {

/// The host's side of the guest protocol, for one sandbox. What the guest answers at once is a call that blocks, and
/// what depends on the agent's code or on a client is a `Task`.
class GuestClient : public Guest {
 public:
  /// `timeout` is how long the guest may take over what does not depend on the agent's code.
  GuestClient(std::function<Fd()> connect, Duration timeout) : connect_(std::move(connect)), timeout_(timeout) {}

  void configure(const wire::Configure& settings, const std::stop_token& stop) { call(settings, stop); }
  /// Has the guest exit, and returns when its connection has closed.
  void quit();
  /// For a sidecar.
  void attest(const wire::Attest& claim, const std::stop_token& stop) { call(claim, stop); }
  wire::Reach probe(const wire::Probe& request, const std::stop_token& stop) {
    return call<wire::Reach>(request, stop);
  }
  /// Goes on from where another host stopped numbering processes.
  void resume();
  void number_after(ProcessId used) { last_id_ = std::max<ProcessId>(last_id_, used); }
  /// Kills every process. `for_good` also refuses new ones.
  void halt(bool for_good);
  /// Breaks every call that is under way, and fails those to come.
  void release() { released_.request_stop(); }
  /// Fires with `release`.
  [[nodiscard]] std::stop_token released() const { return released_.get_token(); }
  wire::Health health();
  /// By its last sign of life.
  [[nodiscard]] std::optional<Usage> usage() const;
  /// Asks for a sign of life without waiting for it. True if the one before was answered. For one thread only.
  bool pulse();

  /// A process's id is chosen first, so that its start can be recorded before it happens.
  ProcessId next_id() { return ++last_id_; }
  /// The guest kills it after `timeout`, unless that is 0.
  wire::Process start(ProcessId id, const Command& command, Duration timeout = {});
  ProcessId start(const Command& command) override { return start(next_id(), command).status.id; }
  std::vector<ProcessStatus> list() override;
  ProcessStatus inspect(ProcessId process) override { return report(process).status; }
  ProcessStatus wait(ProcessId process, const std::stop_token& stop) override {
    return block_on(final_report(process, stop)).status;
  }
  /// These say more than the SDK's `ProcessStatus` can.
  std::vector<wire::Process> reports();
  wire::Process report(ProcessId process);
  Task<wire::Process> final_report(ProcessId process, std::stop_token stop);
  /// Empty if it still runs after `limit`.
  Task<std::optional<wire::Process>> await_exit(ProcessId process, Duration limit, std::stop_token stop);
  /// The same, and meanwhile passes on the ends of its streams.
  Task<std::optional<wire::Process>> watch(wire::Watch request, Duration limit,
                                           std::function<void(const wire::Tail&)> take);
  std::unique_ptr<Reader> output(ProcessId process, Channel channel, std::uint64_t offset,
                                 const std::stop_token& stop) override {
    return blocking_reader(open_output({process, channel, offset, true}, stop));
  }
  std::unique_ptr<Body> open_output(const wire::Read& request, const std::stop_token& stop);
  /// All of a stream. This does not wait for the guest's answer, so a refusal is thrown by the first read.
  std::unique_ptr<Body> follow_output(ProcessId process, Channel channel);
  bool write_input(ProcessId process, std::string_view bytes, const std::stop_token& stop) override {
    return block_on(write_input_at(process, wire::Input::at_the_end, bytes, stop));
  }
  Task<bool> write_input_at(ProcessId process, std::uint64_t offset, std::string_view bytes, std::stop_token stop);
  void close_input(ProcessId process) override { call(wire::CloseInput{process}); }
  void close_output(ProcessId process, Channel channel) { call(wire::CloseOutput{process, channel}); }
  void signal(ProcessId process, int number) override {
    call(wire::Signal{process, static_cast<std::uint8_t>(number)});
  }
  void resize(ProcessId process, std::uint16_t rows, std::uint16_t columns) {
    call(wire::Resize{process, rows, columns});
  }
  void forget(ProcessId process) override { call(wire::Forget{process}); }
  void note_offspring(ProcessId process) override { call(wire::Offspring{process, false}); }
  void kill_new_offspring(ProcessId process) override { call(wire::Offspring{process, true}); }
  std::unique_ptr<Stream> dial(std::uint16_t port, const std::stop_token& stop) override {
    return blocking_stream(open_port(port, stop));
  }
  std::unique_ptr<Duplex> open_port(std::uint16_t port, const std::stop_token& stop);

  /// The entries are checked: each path stays within the tree, and the whole within `request`'s limit.
  std::unique_ptr<tree::Source> get(const wire::Get& request, const std::stop_token& stop);
  /// Reads `entries` on the thread that awaits it.
  Task<> put(wire::Put request, tree::Source* entries);
  /// Writes as `cat >PATH` does. `contents` may be null.
  Task<> put_one(tree::Entry entry, Body* contents);
  void remove(const std::string& path) { call(wire::Remove{path}); }
  /// The workspace and the home folder, exactly. The processes are paused until the result is read or destroyed.
  /// The items are as the guest sends them, so put them through a `snapshot::Checker`.
  std::unique_ptr<snapshot::Source> save(const std::stop_token& stop);
  /// Makes those two folders equal to `items`.
  void restore(snapshot::Source& items, const std::stop_token& stop);
  OpenListings& listings() { return listings_; }

 private:
  std::unique_ptr<Link> open(const std::stop_token& stop = {});

  wire::Health noted(wire::Health health);

  template <class Reply = wire::Done, class Request>
  Reply call(const Request& request, const std::stop_token& stop = {}) {
    const auto link = open(stop);
    link->send(request);
    return link->template expect<Reply>();
  }

  std::function<Fd()> connect_;
  Duration timeout_;
  std::stop_source released_;
  std::atomic<ProcessId> last_id_ = 0;
  std::unique_ptr<Link> pulse_;
  OpenListings listings_;
  std::atomic<std::int64_t> cpu_milliseconds_ = 0;
  std::atomic<std::int64_t> memory_peak_ = 0;
};

}  // namespace sandmoat::host
