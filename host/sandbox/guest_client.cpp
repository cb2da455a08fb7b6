#include "host/sandbox/guest_client.hpp"

#include <sandmoat/streams.hpp>

#include "core/failures.hpp"

namespace sandmoat::host {
namespace {

constexpr Duration halt_limit = std::chrono::seconds(2);

class OutputBody : public Body {
 public:
  OutputBody(std::unique_ptr<Link> link, bool accepted) : link_(std::move(link)), accepted_(accepted) {}

  Task<std::string> next() override {
    if (!std::exchange(accepted_, true)) {
      const wire::Frame answer = co_await link_->async_receive();
      wire::decode<wire::Done>(answer);
      link_->set_timeout(forever);
    }
    wire::Frame frame = co_await link_->async_receive();
    if (frame.type == wire::Type::done) co_return "";
    if (frame.type != wire::Type::data || frame.payload.empty()) throw wire::malformed();
    co_return std::move(frame.payload);
  }

 private:
  std::unique_ptr<Link> link_;
  bool accepted_;  // The guest has answered the request, and what follows is output.
};

class PortConnection : public Duplex {
 public:
  explicit PortConnection(std::unique_ptr<Link> link) : link_(std::move(link)) {}

  Task<std::string> next() override { return link_->async_read_raw(); }
  Task<> write(std::string bytes) override { return link_->async_write_raw(std::move(bytes)); }
  Task<> close_write() override { co_return link_->close_write(); }

 private:
  std::unique_ptr<Link> link_;
};

Task<> send_entry(Link* link, tree::Entry entry, Body* contents) {
  const wire::Entry message{std::move(entry)};
  co_await link->async_send(wire::frame(message));
  while (contents != nullptr && message.entry.kind == tree::Kind::file) {
    const std::string piece = co_await contents->next();
    if (piece.empty()) break;
    for (std::size_t sent = 0; sent < piece.size(); sent += wire::chunk_size) {
      co_await link->async_send(wire::frame(wire::Type::data, std::string_view(piece).substr(sent, wire::chunk_size)));
    }
  }
}

Task<> finish_upload(Link* link) {
  co_await link->async_send(wire::frame(wire::Type::done, ""));
  const wire::Frame answer = co_await link->async_receive();
  wire::decode<wire::Done>(answer);
}

class TreeReader : public tree::Source {
 public:
  TreeReader(std::unique_ptr<Link> link, wire::Get request) : link_(std::move(link)), request_(std::move(request)) {}

  std::optional<tree::Entry> next() override {
    while (left_ > 0) refill();
    offset_ = piece_.size();
    const wire::Frame frame = link_->receive();
    if (frame.type == wire::Type::done && count_ > 0) return std::nullopt;
    tree::Entry entry = wire::decode<wire::Entry>(frame).entry;
    if (++count_ > tree::max_entries) throw Error(code::too_large, "the folder has more than 1000000 entries");
    if (!is_plain(entry.path) || entry.path.empty() != (count_ == 1) || entry.target.size() > tree::max_path) {
      throw wire::malformed();
    }
    entry.mode &= 0777U;
    entry.modified = std::min(entry.modified, latest_time);
    if (entry.kind != tree::Kind::file) entry.size = 0;
    if (count_ == 1) budget_ = request_.max_bytes + request_.max_outside_bytes(entry);
    left_ = request_.listing ? 0 : entry.size;
    if (left_ > budget_) throw wire::malformed();
    budget_ -= left_;
    return entry;
  }

  std::size_t read(std::span<char> buffer) override {
    if (offset_ == piece_.size() && left_ > 0) refill();
    const std::size_t size = piece_.copy(buffer.data(), buffer.size(), offset_);
    offset_ += size;
    return size;
  }

 private:
  static constexpr std::uint64_t latest_time = 8'000'000'000;  // The last that every tar format can hold.

  static bool is_plain(const std::string& path) {
    try {
      return tree::normalize(path) == path;
    } catch (const Error&) {
      return false;
    }
  }

  void refill() {
    wire::Frame frame = link_->receive();
    if (frame.type != wire::Type::data || frame.payload.empty() || frame.payload.size() > left_) {
      throw wire::malformed();
    }
    left_ -= frame.payload.size();
    piece_ = std::move(frame.payload);
    offset_ = 0;
  }

  std::unique_ptr<Link> link_;
  wire::Get request_;
  std::uint64_t budget_ = 0;
  std::uint64_t count_ = 0;
  std::uint64_t left_ = 0;  // Of the current file, and not yet received.
  std::string piece_;
  std::size_t offset_ = 0;
};

wire::Process about(ProcessId process, wire::Process reply) {
  if (reply.status.id != process) throw wire::malformed();
  return reply;
}

}  // namespace

std::unique_ptr<Link> GuestClient::open(const std::stop_token& stop) {
  if (released_.stop_requested()) throw Error(code::run_ended, "the run has ended");
  return std::make_unique<Link>(connect_(), timeout_, released_.get_token(), stop);
}

void GuestClient::resume() {
  if (health().protocol != wire::version) throw Error(code::unsupported, "its guest is that of another release");
  for (const ProcessStatus& process : list()) number_after(process.id);
}

void GuestClient::halt(bool for_good) {
  const auto link = open();
  if (for_good) link->set_timeout(halt_limit);
  link->send(wire::Halt{for_good});
  link->expect<wire::Done>();
}

void GuestClient::quit() {
  const auto link = open();
  link->send(wire::Quit{});
  static_cast<void>(core::error_from([&] { link->expect<wire::Done>(); }));
}

wire::Health GuestClient::health() {
  const auto link = open();
  link->set_timeout(halt_limit);
  link->send(wire::Ping{});
  return noted(link->expect<wire::Health>());
}

wire::Health GuestClient::noted(wire::Health health) {
  constexpr std::uint64_t most = std::uint64_t{1} << 50U;
  cpu_milliseconds_ = static_cast<std::int64_t>(std::min(health.cpu_milliseconds, most));
  memory_peak_ = static_cast<std::int64_t>(std::min(health.memory_peak, most));
  return health;
}

std::optional<Usage> GuestClient::usage() const {
  if (cpu_milliseconds_ == 0 && memory_peak_ == 0) return std::nullopt;
  return Usage{Duration(cpu_milliseconds_.load()), memory_peak_};
}

bool GuestClient::pulse() {
  try {
    const bool asked = pulse_ != nullptr;
    if (!asked) {
      pulse_ = open();
      pulse_->set_timeout(Duration(0));
    } else if (pulse_->has_news(Duration(0))) {
      noted(pulse_->expect<wire::Health>());
    } else {
      return false;
    }
    pulse_->send(wire::Ping{});
    return asked;
  } catch (const Error&) {
    pulse_.reset();
    return false;
  }
}

wire::Process GuestClient::start(ProcessId id, const Command& command, Duration timeout) {
  return about(id, call<wire::Process>(wire::Start{id, command, static_cast<std::uint64_t>(timeout.count())}));
}

std::vector<ProcessStatus> GuestClient::list() {
  std::vector<ProcessStatus> all;
  for (wire::Process& process : reports()) all.push_back(std::move(process.status));
  return all;
}

std::vector<wire::Process> GuestClient::reports() {
  const auto link = open();
  link->send(wire::List{});
  std::vector<wire::Process> all;
  for (wire::Frame frame = link->receive(); frame.type != wire::Type::done; frame = link->receive()) {
    if (all.size() == wire::max_processes) throw wire::malformed();
    all.push_back(wire::decode<wire::Process>(frame));
  }
  return all;
}

wire::Process GuestClient::report(ProcessId process) {
  return about(process, call<wire::Process>(wire::Inspect{process}));
}

Task<wire::Process> GuestClient::final_report(ProcessId process, std::stop_token stop) {
  std::optional<wire::Process> last = co_await await_exit(process, forever, std::move(stop));
  if (!last) throw wire::malformed();
  co_return std::move(*last);
}

Task<std::optional<wire::Process>> GuestClient::await_exit(ProcessId process, Duration limit, std::stop_token stop) {
  const auto link = open(stop);
  link->send(wire::Inspect{process, true});
  const bool exited = co_await link->await_news(limit);
  if (!exited) co_return std::nullopt;
  const wire::Frame answer = co_await link->async_receive();
  co_return about(process, wire::decode<wire::Process>(answer));
}

Task<std::optional<wire::Process>> GuestClient::watch(wire::Watch request, Duration limit,
                                                      std::function<void(const wire::Tail&)> take) {
  constexpr std::uint64_t frames_between_rests = 256;  // Our own guest never sends so many at once.
  const auto began = std::chrono::steady_clock::now();
  const auto link = open();
  link->send(request);
  for (std::uint64_t count = 1;; ++count) {
    const auto waited = std::chrono::floor<Duration>(std::chrono::steady_clock::now() - began);
    if (limit != forever && waited > limit) co_return std::nullopt;
    const bool has_news = co_await link->await_news(limit == forever ? forever : limit - waited);
    if (!has_news) co_return std::nullopt;
    const wire::Frame frame = co_await link->async_receive();
    if (frame.type != wire::Type::tail) co_return about(request.id, wire::decode<wire::Process>(frame));
    take(wire::decode<wire::Tail>(frame));
    if (count % frames_between_rests == 0) co_await sleep_for(std::chrono::milliseconds(20));
  }
}

std::unique_ptr<Body> GuestClient::open_output(const wire::Read& request, const std::stop_token& stop) {
  auto link = open(stop);
  link->send(request);
  link->expect<wire::Done>();
  if (request.follow) link->set_timeout(forever);
  return std::make_unique<OutputBody>(std::move(link), true);
}

std::unique_ptr<Body> GuestClient::follow_output(ProcessId process, Channel channel) {
  auto link = open();
  link->send(wire::Read{process, channel, 0, true});
  return std::make_unique<OutputBody>(std::move(link), false);
}

Task<bool> GuestClient::write_input_at(ProcessId process, std::uint64_t offset, std::string_view bytes,
                                       std::stop_token stop) {
  const auto link = open(stop);
  link->set_timeout(forever);
  try {
    for (std::size_t sent = 0; sent < bytes.size(); sent += wire::chunk_size) {
      const std::uint64_t place = offset == wire::Input::at_the_end ? offset : offset + sent;
      const wire::Input input{process, std::string(bytes.substr(sent, wire::chunk_size)), place};
      co_await link->async_send(wire::frame(input));
      const wire::Frame answer = co_await link->async_receive();
      wire::decode<wire::Done>(answer);
    }
  } catch (const Error& error) {
    if (error.code() == code::conflict) co_return false;
    throw;
  }
  co_return true;
}

std::unique_ptr<Duplex> GuestClient::open_port(std::uint16_t port, const std::stop_token& stop) {
  auto link = open(stop);
  link->send(wire::Dial{port});
  link->expect<wire::Done>();
  link->set_timeout(forever);
  return std::make_unique<PortConnection>(std::move(link));
}

std::unique_ptr<tree::Source> GuestClient::get(const wire::Get& request, const std::stop_token& stop) {
  auto link = open(stop);
  link->send(request);
  return std::make_unique<TreeReader>(std::move(link), request);
}

Task<> GuestClient::put(wire::Put request, tree::Source* entries) {
  const auto link = open();
  link->send(request);
  const std::unique_ptr<Body> contents = body_of(borrowed<Reader>(*entries));
  while (auto entry = entries->next()) co_await send_entry(link.get(), std::move(*entry), contents.get());
  co_await finish_upload(link.get());
}

Task<> GuestClient::put_one(tree::Entry entry, Body* contents) {
  const auto link = open();
  link->send(wire::Put{.follow = true, .executable = (entry.mode & 0100U) != 0});
  co_await send_entry(link.get(), std::move(entry), contents);
  co_await finish_upload(link.get());
}

}  // namespace sandmoat::host
