#include "guest/connection.hpp"

#include <csignal>

#include <boost/asio/post.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/write.hpp>

#include "guest/cgroup.hpp"
#include "guest/files.hpp"
#include "guest/probe.hpp"
#include "guest/snapshot/restorer.hpp"
#include "guest/snapshot/saver.hpp"
#include "guest/tail_reader.hpp"
#include "protocol/wire/protocol.hpp"

namespace sandmoat::guest {
namespace {

using std::chrono::steady_clock;
using wire::Type;
using namespace std::chrono_literals;

class Connection {
 public:
  Connection(Descriptor socket, const Services& services)
      : socket_(std::move(socket)),
        processes_(services.processes),
        relay_(services.relay),
        direct_(services.direct),
        workspace_(services.workspace_folder) {}

  Task<> serve() {
    std::string failure;
    try {
      while (socket_.is_open()) {
        const auto request = co_await receive();
        if (!request) co_return;
        co_await answer(*request);
      }
      co_return;
    } catch (const Error& error) {
      failure = wire::frame(wire::Failure{error.code(), error.what()});
    } catch (const std::exception& error) {
      failure = wire::frame(wire::Failure{code::sandbox_failed, error.what()});
    }
    co_await asio::async_write(socket_, asio::buffer(failure), outcome);
  }

 private:
  Task<std::optional<wire::Frame>> receive() {
    std::array<char, wire::header_size> header{};
    const auto [closed, size] = co_await asio::async_read(socket_, asio::buffer(header), outcome);
    if (closed) co_return std::nullopt;
    wire::Frame frame = wire::open_frame(header, wire::max_request);
    co_await asio::async_read(socket_, asio::buffer(frame.payload), asio::use_awaitable);
    co_return frame;
  }

  Task<> send_bytes(std::string bytes) {
    co_await asio::async_write(socket_, asio::buffer(bytes), asio::use_awaitable);
  }
  Task<> done() { return send_bytes(wire::frame(wire::Done{})); }
  Task<> send_data(std::string_view bytes) { return send_bytes(wire::frame(Type::data, bytes)); }
  Task<> send_status(const wire::Process& report) { return send_bytes(wire::frame(report)); }
  Task<> send_entry(const tree::Entry& entry) { return send_bytes(wire::frame(wire::Entry{entry})); }

  // A request that waits must notice that nobody wants its answer any more.
  void require_host() {
    if (wait_for(socket_.native_handle(), POLLRDHUP, 0)) throw Error(code::unavailable, "the host hung up");
  }

  Task<> answer(const wire::Frame& request) {
    switch (request.type) {
      case Type::ping:
        return send_bytes(wire::frame(health()));
      case Type::start: {
        const auto message = wire::decode<wire::Start>(request);
        const auto process = processes_.start(message.id, message.command);
        if (message.timeout_milliseconds > 0)
          process->kill_after(std::chrono::milliseconds(message.timeout_milliseconds));
        return send_status(process->report());
      }
      case Type::probe:
        return send_bytes(wire::frame(probe(wire::decode<wire::Probe>(request))));
      case Type::halt:
        return halt(wire::decode<wire::Halt>(request));
      case Type::quit:
        ::_exit(1);
      case Type::list:
        return list();
      case Type::inspect:
        return inspect(wire::decode<wire::Inspect>(request));
      case Type::watch:
        return watch(wire::decode<wire::Watch>(request));
      case Type::read:
        return read(wire::decode<wire::Read>(request));
      case Type::input:
        return input(wire::decode<wire::Input>(request));
      case Type::get:
        return get(wire::decode<wire::Get>(request));
      case Type::put:
        return put(wire::decode<wire::Put>(request));
      case Type::save:
        return save();
      case Type::restore:
        return restore();
      case Type::dial:
        return dial(wire::decode<wire::Dial>(request));
      default:
        perform(request);
        return done();
    }
  }

  // These requests finish at once, and are answered by a plain `Done`.
  void perform(const wire::Frame& request) {
    switch (request.type) {
      case Type::configure: {
        auto message = wire::decode<wire::Configure>(request);
        if (message.protocol != wire::version) {
          throw Error(code::unsupported, "the host speaks guest protocol " + std::to_string(message.protocol) +
                                             ", but the guest speaks " + std::to_string(wire::version));
        }
        processes_.set_environment(std::move(message.env));
        relay_.configure(message);
        direct_.open();
        break;
      }
      case Type::close_output: {
        const auto message = wire::decode<wire::CloseOutput>(request);
        processes_.find(message.id)->close_output(message.channel);
        break;
      }
      case Type::close_input:
        processes_.find(wire::decode<wire::CloseInput>(request).id)->close_input();
        break;
      case Type::signal: {
        const auto message = wire::decode<wire::Signal>(request);
        processes_.find(message.id)->signal(message.number);
        break;
      }
      case Type::resize: {
        const auto message = wire::decode<wire::Resize>(request);
        processes_.find(message.id)->resize(message.rows, message.columns);
        break;
      }
      case Type::forget:
        processes_.forget(wire::decode<wire::Forget>(request).id);
        break;
      case Type::offspring: {
        const auto message = wire::decode<wire::Offspring>(request);
        const auto process = processes_.find(message.id);
        if (message.kill_new) {
          process->kill_new_offspring();
        } else {
          process->note_offspring();
        }
        break;
      }
      case Type::remove:
        remove_path(workspace_, wire::decode<wire::Remove>(request).path);
        break;
      default:
        throw wire::malformed();
    }
  }

  [[nodiscard]] wire::Health health() const {
    processes_.limits().look_at_disk();
    return {.disk_full = processes_.limits().counts().disk_fills > 0,
            .cpu_milliseconds = cgroup::cpu_milliseconds(),
            .memory_peak = cgroup::memory_peak()};
  }

  Task<> halt(wire::Halt request) {
    if (request.for_good) processes_.refuse_more();
    // We give up after about a second. A process that is still there is stuck in the kernel, and dies when it returns.
    Condition pause;
    for (int tries = 0; tries < 1000; ++tries) {
      if (::kill(-1, SIGKILL) != 0) break;
      co_await pause.wait(1ms);
    }
    co_await done();
  }

  Task<> list() {
    const std::vector<wire::Process> all = processes_.list();
    for (const auto& status : all) co_await send_status(status);
    co_await done();
  }

  Task<> inspect(wire::Inspect request) {
    const auto process = processes_.find(request.id);
    while (request.wait && process->running()) {
      require_host();
      co_await process->changed().wait(1s);
    }
    const wire::Process status = process->report();
    co_await send_status(status);
  }

  Task<> watch(wire::Watch request) {
    constexpr auto interval = 200ms;
    const auto process = processes_.find(request.id);
    std::vector<std::string> secrets;
    for (const auto& [name, value] : process->own_env()) secrets.push_back(value);
    for (const std::string& name : request.masked) {
      if (processes_.environment().contains(name)) secrets.push_back(processes_.environment().at(name));
    }
    TailReader out(process->output(Channel::out), Channel::out, request.keep, secrets);
    TailReader err(process->output(Channel::err), Channel::err, request.keep, secrets);
    for (auto due = steady_clock::now() + interval; process->running();) {
      require_host();
      const bool has_news = out.has_news() || err.has_news();
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(due - steady_clock::now());
      if (has_news && left <= 0ms) {
        co_await send_bytes(out.take(false) + err.take(false));
        due = steady_clock::now() + interval;
      } else {
        co_await process->changed().wait(has_news ? left : 1s);
      }
    }
    co_await send_bytes(out.take(true) + err.take(true) + wire::frame(process->report()));
  }

  Task<> read(wire::Read request) {
    const auto process = processes_.find(request.id);
    Output& output = process->output(request.channel);
    auto cursor = output.attach(request.offset, steady_clock::now(), request.limit != 0);
    const auto detach = [&output](Output::Handle* handle) { output.detach(*handle); };
    const std::unique_ptr<Output::Handle, decltype(detach)> attached(&cursor, detach);
    std::uint64_t left = request.limit == 0 ? UINT64_MAX : request.limit;
    if (!request.follow) left = std::min(left, output.end() - request.offset);
    co_await done();
    while (left > 0) {
      const std::string_view bytes = output.take(cursor, steady_clock::now(), left);
      left -= bytes.size();
      if (!bytes.empty()) {
        process->changed().notify();
        co_await send_data(bytes);
      } else if (process->running()) {
        require_host();
        co_await process->changed().wait(1s);
      } else {
        break;
      }
    }
    co_await done();
  }

  Task<> input(wire::Input request) {
    const auto process = processes_.find(request.id);
    const bool placed = request.offset != wire::Input::at_the_end;
    if (placed && request.offset > process->input_written()) {
      throw Error(code::invalid, "offset " + std::to_string(request.offset) + " is past the end of the input, " +
                                     std::to_string(process->input_written()));
    }
    for (std::uint64_t sent = 0;;) {
      // An earlier try of the same request may have written some of it, or may still be doing so.
      if (placed) sent = process->input_written() - request.offset;
      if (sent >= request.bytes.size()) break;
      const std::size_t written = process->write_input(std::string_view(request.bytes).substr(sent));
      sent += written;
      if (written > 0) continue;
      require_host();
      co_await process->input_ready();
    }
    co_await done();
  }

  Task<> get(wire::Get request) {
    tree::Walker walker = walker_for(workspace_, request);
    // What the operator has mounted in the workspace is not the run's work, and may be of any size.
    if (!request.path.starts_with('/')) walker.stop_at_mounts();
    DownloadBudget budget(workspace_, request);
    std::string buffer(wire::chunk_size, '\0');
    while (true) {
      auto entry = walker.next();
      if (!entry) break;
      if (!request.listing) budget.charge(*entry, walker.file());
      co_await send_entry(*entry);
      if (entry->kind != tree::Kind::file || request.listing) continue;
      for (std::size_t size = walker.read(buffer); size > 0; size = walker.read(buffer)) {
        const std::string_view bytes(buffer.data(), size);
        co_await send_data(bytes);
      }
    }
    co_await done();
  }

  Task<> put(wire::Put request) {
    std::unique_ptr<tree::Writer> writer;
    try {
      writer = writer_for(workspace_, request);
      co_await receive_tree(writer.get());
    } catch (const Error& error) {
      throw with_limit_on_files(workspace_, error);
    }
    co_await done();
  }

  Task<> receive_tree(tree::Writer* writer) {
    while (true) {
      const auto frame = co_await receive();
      if (!frame) throw Error(code::invalid, "the upload was cut short");
      if (frame->type == Type::data) {
        writer->write(frame->payload);
        continue;
      }
      // Finishing a large file can take long, and the other connections must be served meanwhile.
      while (writer->finish_part()) co_await asio::post(socket_.get_executor(), asio::use_awaitable);
      if (frame->type == Type::done) break;
      writer->begin(wire::decode<wire::Entry>(*frame).entry);
    }
  }

  Task<> save() {
    ScopeGuard frozen;
    if (!processes_.is_halted()) frozen = co_await processes_.freezer().freeze();
    SnapshotSaver saver;
    std::string buffer(wire::chunk_size, '\0');
    std::string batch;  // Most files are small, so their frames are sent together.
    while (true) {
      if (const std::size_t size = saver.read(buffer); size > 0) {
        wire::append_frame(batch, Type::data, {buffer.data(), size});
      } else if (auto item = saver.next()) {
        batch += wire::frame(wire::Item{std::move(*item)});
      } else {
        break;
      }
      if (batch.size() < wire::chunk_size) continue;
      co_await asio::async_write(socket_, asio::buffer(batch), asio::use_awaitable);
      batch.clear();
    }
    frozen.reset();
    wire::append_frame(batch, Type::done, "");
    co_await send_bytes(std::move(batch));
  }

  Task<> restore() {
    SnapshotRestorer restorer;
    try {
      while (true) {
        const auto frame = co_await receive();
        if (!frame) throw Error(code::invalid, "the snapshot was cut short");
        if (frame->type == Type::done) break;
        if (frame->type == Type::data) {
          restorer.write(frame->payload);
        } else {
          restorer.begin(wire::decode<wire::Item>(*frame).item);
        }
      }
      restorer.finish();
    } catch (const Error& error) {
      throw with_limit_on_files(workspace_, error);
    }
    co_await done();
  }

  Task<> dial(wire::Dial request) {
    Descriptor port = co_await connect_to_own(request.port);
    co_await done();
    splice(std::move(socket_), std::move(port), nullptr);
  }

  Descriptor socket_;
  Processes& processes_;
  Relay& relay_;
  DirectNetwork& direct_;
  int workspace_;
};

}  // namespace

Task<> serve_connection(Descriptor socket, Services services) {
  Connection connection(std::move(socket), services);
  co_await connection.serve();
}

}  // namespace sandmoat::guest
