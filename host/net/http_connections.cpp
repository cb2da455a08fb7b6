#include "host/net/http_connections.hpp"

#include <sys/epoll.h>
#include <sys/resource.h>

#include <algorithm>

#include <sandmoat/system_error.hpp>

namespace sandmoat::host::http {
namespace {

// For each kind of stalled connection.
constexpr std::size_t max_stalled = 1024;
// However few descriptors there are, clients' pools may keep this many connections open.
constexpr std::size_t min_idle_allowance = 256;
constexpr Duration room_retry_interval = std::chrono::milliseconds(20);

std::size_t descriptor_limit() {
  rlimit files{};
  checked(::getrlimit(RLIMIT_NOFILE, &files), "getrlimit");
  return files.rlim_cur;
}

bool is_idle(Connection::Phase phase) {
  return phase != Connection::Phase::busy && phase != Connection::Phase::dropped;
}

}  // namespace

StalledConnections::Place StalledConnections::add(Connection& connection) {
  const auto peer = count_by_peer_.try_emplace(connection.socket()->peer_network(), 0).first;
  const auto place = entries_.insert(entries_.end(), {&connection, peer});
  ++peer->second;
  return place;
}

void StalledConnections::remove(Place place) {
  if (--place->peer->second == 0) count_by_peer_.erase(place->peer);
  entries_.erase(place);
}

Connection* StalledConnections::excess() const {
  if (entries_.size() <= max_stalled) return nullptr;
  return std::ranges::max_element(entries_, {}, [](const Entry& entry) { return entry.peer->second; })->connection;
}

LoopTask::LoopTask(Loop& loop, const std::function<Task<>(std::stop_token)>& make) {
  loop.post([this, &loop, make] {
    start(&loop, make(stop_.get_token()), [this](const std::exception_ptr& /*failure*/) { ended_.notify(); });
  });
}

LoopTask::~LoopTask() {
  stop_.request_stop();
  block_on(ended_.wait());
}

std::shared_ptr<ConnectionTable> ConnectionTable::shared() {
  static std::mutex mutex;
  static std::weak_ptr<ConnectionTable> current;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<ConnectionTable> table = current.lock();
  if (!table) current = table = std::make_shared<ConnectionTable>();
  return table;
}

// An eighth of the descriptors is left for the store, the sandboxes and the gateway.
std::size_t ConnectionTable::allowed_connections() { return descriptor_limit() - descriptor_limit() / 8; }

// Idle connections need no key, so they must not take the descriptors that calls need to reach sandboxes and the store.
std::size_t ConnectionTable::allowed_idle_connections() { return std::max(descriptor_limit() / 4, min_idle_allowance); }

Fd ConnectionTable::new_epoll() { return Fd(checked(::epoll_create1(EPOLL_CLOEXEC), "epoll")); }

Task<> ConnectionTable::make_room() {
  if (!idle_.empty()) idle_.front()->drop();
  const std::function<bool()> one_has_gone = [this, before = count_] { return count_ < before; };
  co_await closed_.wait_until(one_has_gone, room_retry_interval);
}

Task<> ConnectionTable::watch_hang_ups(std::stop_token stop) {
  while (!stop.stop_requested()) {
    co_await until_ready(hang_ups_.get(), Direction::read, forever, stop);
    report_hang_ups();
  }
}

void ConnectionTable::report_hang_ups() {
  // One at a time, since a connection must still exist when its event is handled.
  for (epoll_event event{}; ::epoll_wait(hang_ups_.get(), &event, 1, 0) == 1;) {
    static_cast<Connection*>(event.data.ptr)->on_hang_up();
  }
}

Connection::Connection(ConnectionTable& table, Fd fd)
    : table_(table), socket_(std::make_shared<Socket>(std::move(fd))) {
  epoll_event event{.events = EPOLLRDHUP | EPOLLONESHOT, .data = {.ptr = this}};
  checked(::epoll_ctl(table_.hang_ups_.get(), EPOLL_CTL_ADD, socket_->descriptor(), &event), "epoll");
  ++table_.count_;
  set_phase(Phase::idle);
}

Connection::~Connection() {
  set_phase(Phase::dropped);
  ::epoll_ctl(table_.hang_ups_.get(), EPOLL_CTL_DEL, socket_->descriptor(), nullptr);
  --table_.count_;
  table_.closed_.notify_all();
}

StalledConnections* Connection::stalled_group() const {
  if (phase_ == Phase::handshake) return &table_.handshakes_;
  if (phase_ == Phase::slow_head) return &table_.slow_heads_;
  if (phase_ == Phase::unread_answer) return &table_.unread_answers_;
  return nullptr;
}

// NOLINTBEGIN(misc-no-recursion): dropping another connection drops no third one.
void Connection::set_phase(Phase phase) {
  if (phase_ == Phase::dropped || phase_ == phase) return;
  if (StalledConnections* group = stalled_group()) group->remove(among_stalled_);
  if (is_idle(phase_) && !is_idle(phase)) table_.idle_.erase(among_idle_);
  if (!is_idle(phase_) && is_idle(phase)) among_idle_ = table_.idle_.insert(table_.idle_.end(), this);
  phase_ = phase;
  if (StalledConnections* group = stalled_group()) {
    among_stalled_ = group->add(*this);
    if (Connection* excess = group->excess()) excess->drop();
  }
  if (table_.idle_.size() > table_.max_idle_) table_.idle_.front()->drop();
}

void Connection::drop() {
  // After an orderly close, the kernel would keep the full buffer and go on trying to send it.
  if (phase_ == Phase::unread_answer) socket_->reset_on_close();
  set_phase(Phase::dropped);
  socket_->shut_down();
  on_hang_up();
}
// NOLINTEND(misc-no-recursion)

std::stop_source Connection::begin_request() {
  set_phase(Phase::busy);
  request_stop_ = std::stop_source();
  if (hung_up_) request_stop_.request_stop();
  return request_stop_;
}

void Connection::on_hang_up() {
  hung_up_ = true;
  request_stop_.request_stop();
}

}  // namespace sandmoat::host::http
