// An epoch store on one Redis server. Each operation is one Lua script, which Redis runs atomically.
// <sandmoat/epochs.hpp> has the contract. Give `hostname` a value in check.toml before you run ctest.
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <mutex>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/epochs.hpp>
#include <sandmoat/system_error.hpp>

namespace {

using namespace sandmoat;
using Words = std::vector<std::string>;

[[noreturn]] void fail(const std::string& cause) { throw Error(code::unavailable, "Redis " + cause); }

std::int64_t to_number(const std::string& text) {
  std::int64_t number = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (failure != std::errc() || end != text.data() + text.size()) fail("sent something that is not a number");
  return number;
}
Time to_time(const std::string& text) { return Time(Duration(to_number(text))); }
std::string to_text(Time time) { return std::to_string(time.time_since_epoch().count()); }

// One connection, for one thread at a time. It must not be used again after it has thrown.
class Connection {
 public:
  Connection(const std::string& hostname, const std::string& port) {
    const addrinfo hints{.ai_socktype = SOCK_STREAM};
    addrinfo* addresses = nullptr;
    if (const int failure = ::getaddrinfo(hostname.c_str(), port.c_str(), &hints, &addresses); failure != 0) {
      fail("at " + hostname + " cannot be found: " + ::gai_strerror(failure));
    }
    const ScopeGuard free_addresses([addresses] { ::freeaddrinfo(addresses); });
    int failure = 0;
    for (const addrinfo* address = addresses; address != nullptr; address = address->ai_next) {
      socket_.reset(::socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
      if (socket_ && set_timeout(SO_SNDTIMEO) && set_timeout(SO_RCVTIMEO) &&
          ::connect(socket_.get(), address->ai_addr, address->ai_addrlen) == 0) {
        return;
      }
      failure = errno == EINPROGRESS ? ETIMEDOUT : errno;
    }
    fail("at " + hostname + ":" + port + " cannot be reached: " + errno_text(failure));
  }

  // Redis says nothing unasked, so an idle connection that can be read has been closed.
  [[nodiscard]] bool is_closed() const { return wait_for(socket_.get(), POLLIN, 0); }

  // Returns the items of a list, or one item for any other answer. Nil has none.
  Words call(const Words& command) {
    std::string request = "*" + std::to_string(command.size()) + "\r\n";
    for (const std::string& word : command) request += "$" + std::to_string(word.size()) + "\r\n" + word + "\r\n";
    send(request);
    Words items;
    for (std::int64_t left = 1; left > 0; --left) {
      const std::string line = read_line();
      const std::string rest = line.substr(1);
      if (line[0] == '*') {
        left += std::clamp<std::int64_t>(to_number(rest), 0, longest_answer);
      } else if (line[0] == '$') {
        if (const std::int64_t size = to_number(rest); size >= 0) items.push_back(take(static_cast<std::size_t>(size)));
      } else if (line[0] == '+' || line[0] == ':') {
        items.push_back(rest);
      } else {
        fail("refused: " + rest);
      }
    }
    return items;
  }

 private:
  static constexpr timeval timeout{.tv_sec = 2};
  static constexpr std::int64_t longest_answer = 1 * MiB;

  bool set_timeout(int option) {
    return ::setsockopt(socket_.get(), SOL_SOCKET, option, &timeout, sizeof timeout) == 0;
  }

  // The bytes that a `send` or a `recv` moved.
  static std::size_t moved(ssize_t result) {
    if (result > 0) return static_cast<std::size_t>(result);
    if (result == 0) fail("closed the connection");
    const int failure = errno;
    if (failure != EINTR) fail(failure == EAGAIN ? "did not answer in time" : "was lost: " + errno_text(failure));
    return 0;
  }

  void send(std::string_view bytes) {
    while (!bytes.empty()) bytes.remove_prefix(moved(::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL)));
  }

  void receive() {
    if (std::ssize(received_) > longest_answer) fail("sent too long an answer");
    std::array<char, 4096> buffer{};
    received_.append(buffer.data(), moved(::recv(socket_.get(), buffer.data(), buffer.size(), 0)));
  }

  // Takes that many bytes, and drops the line end that follows them.
  std::string take(std::size_t size) {
    while (received_.size() < size + 2) receive();
    std::string text = received_.substr(0, size);
    received_.erase(0, size + 2);
    return text;
  }

  std::string read_line() {
    while (received_.find("\r\n") == std::string::npos) receive();
    if (received_.starts_with("\r\n")) fail("sent an empty line");
    return take(received_.find("\r\n"));
  }

  Fd socket_;
  std::string received_;
};

// Gives each call a connection of its own, and keeps those that still work for later calls.
class Redis {
 public:
  explicit Redis(const Settings& settings)
      : hostname_(settings.get<std::string>("hostname").value_or("")),
        port_(settings.get<std::int64_t>("port").value_or(6379)),
        user_(settings.get<std::string>("user").value_or("default")),
        password_(settings.get<std::string>("password")) {
    if (port_ < 1 || port_ > 65535) throw Error(code::invalid, "`plugin.my-plugin.port` must be from 1 to 65535");
  }

  Words call(const Words& command) {
    Connection connection = take_connection();
    Words answer = connection.call(command);
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(connection));
    return answer;
  }

 private:
  Connection take_connection() {
    {
      const std::scoped_lock lock(mutex_);
      while (!idle_.empty()) {
        Connection connection = std::move(idle_.back());
        idle_.pop_back();
        if (!connection.is_closed()) return connection;
      }
    }
    Connection connection(hostname_, std::to_string(port_));
    if (password_) connection.call({"AUTH", user_, *password_});
    return connection;
  }

  std::string hostname_;
  std::int64_t port_;
  std::string user_;
  std::optional<std::string> password_;
  std::mutex mutex_;
  std::vector<Connection> idle_;
};

// Every script starts with this. An epoch's id is its bootstrap hash, and times are in milliseconds.
constexpr const char* preamble = R"(
  local prefix = table.remove(ARGV, 1)
  local live = prefix .. 'live'  -- A hash from each address to the id of its live epoch.
  local due = prefix .. 'due'    -- All ids, sorted by when they were revoked, or else by when they expire.
  local function epoch(id) return prefix .. 'epoch:' .. id end                 -- A hash of its fields.
  local function unrevoked(run) return prefix .. 'run:' .. run end             -- A set of ids.
  local function revoked(address) return prefix .. 'revoked:' .. address end   -- Ids, sorted by their revocation.
  local function field(id, name) return redis.call('HGET', epoch(id), name) end
  local function describe(id)
    if not id or not field(id, 'state') then return {} end
    return {id, unpack(redis.call('HMGET', epoch(id), 'run', 'project', 'sandbox', 'state', 'expires_at', 'uid',
                                  'address', 'token_hash'))}
  end
  local function free_address(id)
    if field(id, 'state') == 'live' then redis.call('HDEL', live, field(id, 'address')) end
  end
)";

class RedisEpochs : public EpochKeeper, private EpochStore {
 public:
  RedisEpochs(Host& /*host*/, const Settings& settings)
      : redis_(settings), prefix_(settings.get<std::string>("prefix").value_or("sandmoat:")) {}

  EpochStore& epochs() override { return *this; }

  void prune(Time before) override {
    constexpr const char* script = R"(
      for _, id in ipairs(redis.call('ZRANGEBYSCORE', due, '-inf', '(' .. ARGV[1], 'LIMIT', 0, 500)) do
        if field(id, 'state') then
          free_address(id)
          redis.call('SREM', unrevoked(field(id, 'run')), id)
          redis.call('ZREM', revoked(field(id, 'address')), id)
          redis.call('DEL', epoch(id))
        end
        redis.call('ZREM', due, id)
      end)";
    run(script, {to_text(before)});
  }

  // It writes, because a Redis that is full or read-only still answers a PING.
  void check() override { run("redis.call('SET', prefix .. 'check', '', 'EX', 60)", {}); }

 private:
  void open(const Epoch& pending) override {
    constexpr const char* script = R"(
      local id, run, project, sandbox, expires_at = unpack(ARGV)
      if field(id, 'state') then return 0 end
      redis.call('HSET', epoch(id), 'run', run, 'project', project, 'sandbox', sandbox, 'state', 'pending',
                 'expires_at', expires_at, 'uid', '', 'address', '', 'token_hash', '')
      redis.call('SADD', unrevoked(run), id)
      redis.call('ZADD', due, expires_at, id)
      return 1)";
    if (!succeeds(script, {pending.bootstrap_hash, pending.run, pending.project, pending.sandbox,
                           to_text(pending.expires_at)})) {
      throw Error(code::conflict, "that epoch was opened before");
    }
  }

  std::optional<Epoch> find(const std::string& bootstrap_hash) override {
    return to_epoch(run("return describe(ARGV[1])", {bootstrap_hash}));
  }

  std::optional<Epoch> live_at(const std::string& address) override {
    return to_epoch(run("return describe(redis.call('HGET', live, ARGV[1]))", {address}));
  }

  bool activate(const Epoch& live) override {
    constexpr const char* script = R"(
      local id, uid, address, token_hash, expires_at = unpack(ARGV)
      if field(id, 'state') ~= 'pending' or redis.call('HSETNX', live, address, id) == 0 then return 0 end
      redis.call('HSET', epoch(id), 'state', 'live', 'uid', uid, 'address', address, 'token_hash', token_hash,
                 'expires_at', expires_at)
      redis.call('ZADD', due, expires_at, id)
      return 1)";
    return succeeds(script, {live.bootstrap_hash, live.uid, live.address, live.token_hash, to_text(live.expires_at)});
  }

  bool renew(const std::string& token_hash, const std::string& address, Time now, Time until) override {
    constexpr const char* script = R"(
      local token_hash, address, now, expires_at = unpack(ARGV)
      local id = redis.call('HGET', live, address)
      if not id or field(id, 'token_hash') ~= token_hash then return 0 end
      if tonumber(field(id, 'expires_at')) <= tonumber(now) then return 0 end
      redis.call('HSET', epoch(id), 'expires_at', expires_at)
      redis.call('ZADD', due, expires_at, id)
      return 1)";
    return succeeds(script, {token_hash, address, to_text(now), to_text(until)});
  }

  // Its first write frees memory. A Redis that is full then lets the script make the others too.
  void revoke(const std::string& run_id, Time now) override {
    constexpr const char* script = R"(
      local run, now = unpack(ARGV)
      for _, id in ipairs(redis.call('SMEMBERS', unrevoked(run))) do
        redis.call('SREM', unrevoked(run), id)
        if field(id, 'state') == 'live' then redis.call('ZADD', revoked(field(id, 'address')), now, id) end
        free_address(id)
        redis.call('HSET', epoch(id), 'state', 'revoked', 'revoked_at', now)
        redis.call('ZADD', due, now, id)
      end)";
    run(script, {run_id, to_text(now)});
  }

  std::optional<Time> last_revocation(const std::string& address) override {
    constexpr const char* script = R"(
      local id = redis.call('ZRANGE', revoked(ARGV[1]), -1, -1)[1]
      return id and field(id, 'revoked_at'))";
    const Words answer = run(script, {address});
    if (answer.empty()) return std::nullopt;
    return to_time(answer.front());
  }

  Words run(const char* script, const Words& arguments) {
    Words command{"EVAL", std::string(preamble) + script, "0", prefix_};
    command.insert(command.end(), arguments.begin(), arguments.end());
    return redis_.call(command);
  }

  bool succeeds(const char* script, const Words& arguments) { return run(script, arguments) == Words{"1"}; }

  static std::optional<Epoch> to_epoch(const Words& fields) {
    if (fields.empty()) return std::nullopt;
    if (fields.size() != 9) fail("holds an epoch that lacks a field");
    Epoch::State state = Epoch::State::revoked;
    if (fields[4] == "pending") state = Epoch::State::pending;
    if (fields[4] == "live") state = Epoch::State::live;
    return Epoch{fields[0],          fields[1], fields[2], fields[3], state,
                 to_time(fields[5]), fields[6], fields[7], fields[8]};
  }

  Redis redis_;
  std::string prefix_;
};

constexpr std::array redis_settings{
    Setting{"hostname", SettingType::text, "The name or address of the Redis server.", true},
    Setting{"port", SettingType::integer, "Its port. The default is 6379."},
    Setting{"user", SettingType::text, "Whom `password` belongs to. The default is Redis's user `default`."},
    Setting{"password", SettingType::secret, "The password, if Redis asks for one."},
    Setting{"prefix", SettingType::text, "The start of every key. The default is `sandmoat:`."},
};

}  // namespace

const sandmoat::Descriptor sandmoat_plugin{
    .kind = EpochKeeper::kind,
    .name = "my-plugin",
    .version = "0.1.0",
    .summary = "Identity records in Redis",
    .settings = redis_settings,
    .create = construct<RedisEpochs>,
};
