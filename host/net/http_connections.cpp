#include "host/net/http_connections.hpp"

#include <sys/epoll.h>
#include <sys/resource.h>

#include <sandmoat/system_error.hpp>

namespace sandmoat::host::http {
namespace {

// Each may hold 64 KiB, and needs no key for that.
constexpr std::size_t max_slow_heads = 1024;
constexpr Duration room_retry_interval = std::chrono::milliseconds(20);

// Adds `connection` at the end of `list`, or removes it. One that is there already keeps its place.
void set_membership(std::list<Connection*>& list, std::optional<std::list<Connection*>::iterator>& place,
                    Connection* connection, bool member) {
  if (member && !place) place = list.insert(list.end(), connection);
  if (member || !place) return;
  list.erase(*place);
  place.reset();
}

}  // namespace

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
std::size_t ConnectionTable::allowed_connections() {
  rlimit files{};
  checked(::getrlimit(RLIMIT_NOFILE, &files), "getrlimit");
  return files.rlim_cur - files.rlim_cur / 8;
}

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

// NOLINTBEGIN(misc-no-recursion): dropping another connection drops no third one.
void Connection::set_phase(Phase phase) {
  if (phase_ == Phase::dropped) return;
  phase_ = phase;
  set_membership(table_.idle_, among_idle_, this, phase == Phase::idle || phase == Phase::slow_head);
  set_membership(table_.slow_heads_, among_slow_heads_, this, phase == Phase::slow_head);
  if (table_.slow_heads_.size() > max_slow_heads) table_.slow_heads_.front()->drop();
}

void Connection::drop() {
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
