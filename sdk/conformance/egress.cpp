#include <atomic>
#include <mutex>
#include <thread>

#include <sandmoat/egress.hpp>
#include <sandmoat/scope_guard.hpp>

#include "tools.hpp"

// All traffic stays on loopback: a.test, b.test and c.test are pinned to a server that the suite runs.
namespace sandmoat::conformance {
namespace {

constexpr const char* head_end = "\r\n\r\n";

// Reads until `mark` has come or the peer has closed. An empty mark never comes.
std::string read_until(const Fd& socket, std::string_view mark) {
  std::string text;
  std::array<char, 4096> buffer{};
  while (mark.empty() || text.find(mark) == std::string::npos) {
    require(wait_for(socket.get(), POLLIN, static_cast<int>(prompt_limit.count())), "the connection hangs");
    const ssize_t size = ::read(socket.get(), buffer.data(), buffer.size());
    if (size <= 0) break;
    text.append(buffer.data(), static_cast<std::size_t>(size));
  }
  return text;
}

// Answers each request with its own head. One for /hold gets half an answer, and stays open.
class Origin {
 public:
  Listener listener;
  std::atomic<int> requests = 0;

 private:
  void serve(const std::stop_token& stop) {
    std::vector<std::pair<Fd, std::string>> clients;
    while (!stop.stop_requested()) {
      if (wait_for(listener.socket.get(), POLLIN, 2)) {
        clients.emplace_back(::accept4(listener.socket.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK), "");
      }
      for (auto& [socket, head] : clients) {
        for (char byte = 0; socket && !head.ends_with(head_end) && ::read(socket.get(), &byte, 1) == 1;) {
          if (!(head += byte).ends_with(head_end)) continue;
          ++requests;
          const bool hold = head.starts_with("GET /hold");
          write_all(socket.get(), "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: " +
                                      std::to_string(head.size() + (hold ? 1 : 0)) + head_end + head);
          if (!hold) socket.reset();
          break;
        }
      }
    }
  }

  std::jthread thread_{[this](const std::stop_token& stop) { serve(stop); }};
};

class Keeper : public Gatekeeper, public Issuer {
 public:
  explicit Keeper(const Clock& clock) : clock_(clock) {}

  // The address of a new sandbox with these grants. Its run has the same name.
  std::string admit(const Grants& grants, Duration validity = 1h) {
    const std::scoped_lock lock(mutex_);
    std::string address = "10.0.0." + std::to_string(++count_);
    known_[address] = {grants, validity};
    return address;
  }
  void forget(const std::string& address) {
    const std::scoped_lock lock(mutex_);
    known_.erase(address);
  }
  void withdraw_grants(const std::string& address) {
    const std::scoped_lock lock(mutex_);
    known_.at(address).first = {};
  }
  bool has_recorded(const std::string& run, bool allowed) {
    const std::scoped_lock lock(mutex_);
    return std::ranges::count(decisions_, std::pair{run, allowed}) > 0;
  }

  std::optional<Identity> identify(const std::string& address, const std::string& /*key*/) override {
    const std::scoped_lock lock(mutex_);
    const auto found = known_.find(address);
    if (found == known_.end()) return std::nullopt;
    return Identity{.run = address,
                    .project = "check",
                    .sandbox = address,
                    .address = address,
                    .attested = true,
                    .expires_at = clock_.now() + 1h,
                    .valid_until = clock_.now() + found->second.second,
                    .grants = found->second.first};
  }
  void record(const Identity& caller, const std::vector<Decision>& decisions) override {
    if (store_is_down) throw Error(code::unavailable, "the store is down");
    const std::scoped_lock lock(mutex_);
    for (const Decision& decision : decisions) decisions_.emplace_back(caller.run, decision.allowed);
  }
  std::optional<std::int64_t> tokens_left(const Identity& /*caller*/) override { return std::nullopt; }
  bool reserve(const Identity& /*caller*/, std::int64_t /*tokens*/) override { return true; }
  void release(const Identity& /*caller*/, std::int64_t /*tokens*/) override {}
  void spend(const Identity& /*caller*/, const Spending& /*spending*/) override {}
  std::string service_at(const std::string& path) override {
    return path.starts_with("/services/check") ? "services/check" : "";
  }
  HttpResponse serve(const Identity& caller, const HttpRequest& request, const Recorder& /*record*/) override {
    return text_response("served " + caller.run + request.target, "text/plain");
  }
  std::optional<std::string> inspect(const Identity& /*caller*/, const OutgoingRequest& request,
                                     const std::stop_token& /*stop*/) override {
    if (request.body == "throw") throw Error(code::unavailable, "the store is down");
    if (request.body == "refuse" || request.headers.contains("x-key")) return "the check refuses it";
    return std::nullopt;
  }
  KeyPair server(const std::string& /*host*/) override { throw Error(code::unsupported, "the check has no CA"); }

  std::atomic<bool> store_is_down = false;

 private:
  const Clock& clock_;
  std::mutex mutex_;
  int count_ = 0;
  std::map<std::string, std::pair<Grants, Duration>> known_;
  std::vector<std::pair<std::string, bool>> decisions_;
};

// Stands for the matcher of a later release, with three security fixes that no plugin can know of.
class StricterMatcher : public Matcher {
 public:
  explicit StricterMatcher(const Matcher& real) : real_(real) {}

  [[nodiscard]] std::optional<std::string> canonical_host(std::string_view text) const override {
    return real_.canonical_host(text);
  }
  [[nodiscard]] std::optional<HostPort> parse_host_port(std::string_view text) const override {
    if (text.starts_with("b.test")) return std::nullopt;
    return real_.parse_host_port(text);
  }
  [[nodiscard]] bool host_matches(std::string_view pattern, std::string_view host) const override {
    return real_.host_matches(pattern, host);
  }
  [[nodiscard]] std::optional<std::string> plain_path(std::string_view path) const override {
    return real_.plain_path(path);
  }
  [[nodiscard]] bool path_matches(std::string_view pattern, std::string_view path) const override {
    return real_.path_matches(pattern, path);
  }
  [[nodiscard]] bool covers(const Rule& rule, const HostPort& to) const override {
    return to.host != "c.test" && real_.covers(rule, to);
  }
  [[nodiscard]] bool is_narrowed(const Rule& rule) const override { return real_.is_narrowed(rule); }
  [[nodiscard]] bool permits(const Rule& rule, const HostPort& to, std::string_view method,
                             std::string_view path) const override {
    return to.host != "c.test" && path != "/public/unsafe" && real_.permits(rule, to, method, path);
  }

 private:
  const Matcher& real_;
};

struct Crossing {
  explicit Crossing(Examiner& examiner) : keeper(examiner.host()), gateway(make<Egress>(examiner)) {
    network.pins = {{"a.test", "127.0.0.1"}, {"b.test", "127.0.0.1"}, {"c.test", "127.0.0.1"}};
    gateway->start(keeper, keeper, network);
  }

  [[nodiscard]] Rule rule(const std::string& host) const { return {host, origin.listener.port}; }
  [[nodiscard]] std::string at(const std::string& host) const { return HostPort{host, origin.listener.port}.text(); }
  [[nodiscard]] std::string request(const std::string& host, const std::string& path = "/",
                                    const std::string& fields = "", const std::string& method = "GET") const {
    return method + " http://" + at(host) + path + " HTTP/1.1\r\nHost: " + at(host) + "\r\nConnection: close\r\n" +
           fields + "\r\n";
  }
  [[nodiscard]] Fd send(const std::string& address, const std::string& text) const {
    auto [ours, theirs] = Listener().connection();
    gateway->accept(std::move(theirs), address);
    write_all(ours.get(), text);
    return std::move(ours);
  }
  // What the server saw, or empty if the request was refused.
  [[nodiscard]] std::string pass(const std::string& address, const std::string& text) const {
    const Fd socket = send(address, text);
    const std::string head = read_until(socket, head_end);
    if (!head.starts_with("HTTP/1.1 200")) return "";
    return text.starts_with("CONNECT") ? head : head + read_until(socket, "");
  }
  void refuse(const std::string& address, const std::string& text) const {
    const int before = origin.requests;
    require(pass(address, text).empty() && origin.requests == before,
            "it let through " + text.substr(0, text.find('\r')));
  }
  // Opens a connection that would last, does `action`, and waits for the connection to be closed.
  void require_closed_by(const std::string& address, const std::function<void()>& action) const {
    const Fd socket = send(address, request("a.test", "/hold"));
    require(read_until(socket, head_end).starts_with("HTTP/1.1 200"), "the request did not pass at first");
    action();
    read_until(socket, "");
    refuse(address, request("a.test"));
  }

  Origin origin;
  Network network;
  Keeper keeper;
  std::unique_ptr<Egress> gateway;
};

void examine_judgement(Examiner& examiner, Crossing& way, const Grants& only_a) {
  Keeper& keeper = way.keeper;
  examiner.promise("an allowed request passes, again and again, and is recorded", [&] {
    const std::string caller = keeper.admit(only_a);
    for (int i = 0; i < 3; ++i) require(!way.pass(caller, way.request("a.test")).empty(), "it was refused");
    require(keeper.has_recorded(caller, true), "it was not recorded");
  });
  examiner.promise("a caller who is nobody reaches nothing", [&] { way.refuse("10.0.1.1", way.request("a.test")); });
  examiner.promise("a host that is not on the list is refused, in a tunnel too, and that is recorded", [&] {
    for (const std::string& caller : {keeper.admit({}), keeper.admit(only_a)}) {
      way.refuse(caller, way.request("b.test"));
      way.refuse(caller, "CONNECT " + way.at("b.test") + " HTTP/1.1\r\nHost: " + way.at("b.test") + head_end);
      require(eventually([&] { return keeper.has_recorded(caller, false); }), "the refusal was not recorded");
    }
  });
  examiner.promise("a private address that the operator did not name is refused, even if it is on the list",
                   [&] { way.refuse(keeper.admit({.allow = {way.rule("127.0.0.1")}}), way.request("127.0.0.1")); });
  examiner.promise("an entry's methods and paths hold", [&] {
    Grants narrow = only_a;
    narrow.allow[0].methods = {"GET"};
    narrow.allow[0].paths = {"/public/**"};
    const std::string caller = keeper.admit(narrow);
    require(!way.pass(caller, way.request("a.test", "/public/a")).empty(), "a permitted path was refused");
    for (const char* path : {"/s", "/public/../s", "/public/%2e%2e/s"}) way.refuse(caller, way.request("a.test", path));
    way.refuse(caller, way.request("a.test", "/public/a", "", "DELETE"));
  });
  examiner.promise("a request with ambiguous framing is refused", [&] {
    for (const char* fields : {"Content-Length: 0\r\nContent-Length: 1\r\n", "Host: b.test\r\n",
                               "Content-Length: 0\r\nTransfer-Encoding: chunked\r\n"}) {
      way.refuse(keeper.admit(only_a), way.request("a.test", "/", fields, "POST"));
    }
  });
  examiner.promise("a credential goes to its own hosts alone", [&] {
    Grants grants = only_a;
    grants.credentials.push_back({"key", {way.rule("b.test")}, "X-Key", "s3cret", {}, true});
    const std::string caller = keeper.admit(grants);
    require(way.pass(caller, way.request("b.test")).find("s3cret") != std::string::npos, "it was not added");
    require(way.pass(caller, way.request("a.test")).find("s3cret") == std::string::npos, "another host got it");
  });
  examiner.promise("a request that cannot be recorded does not go on", [&] {
    keeper.store_is_down = true;
    const ScopeGuard mend([&] { keeper.store_is_down = false; });
    way.refuse(keeper.admit(only_a), way.request("a.test"));
  });
  examiner.promise("callers at once each have their own grants", [&] {
    at_once(crowd, [&](int i) {
      const bool has_a = i % 2 == 0;
      const std::string caller = keeper.admit({.allow = {way.rule(has_a ? "a.test" : "b.test")}});
      for (int round = 0; round < 5; ++round) {
        require(way.pass(caller, way.request("a.test")).empty() != has_a, "a caller was judged by another's grants");
      }
      return true;
    });
  });
}

void require_use_of_matcher(Examiner& examiner) {
  const Matcher& real = examiner.host().matcher();
  const StricterMatcher stricter(real);
  examiner.set_matcher(stricter);
  const ScopeGuard restore([&] { examiner.set_matcher(real); });
  Crossing way(examiner);
  Grants grants;
  grants.allow = {way.rule("a.test"), way.rule("b.test"), way.rule("c.test")};
  grants.allow[0].paths = {"/public/**"};
  const std::string caller = way.keeper.admit(grants);
  require(!way.pass(caller, way.request("a.test", "/public/safe")).empty(), "a permitted path was refused");
  way.refuse(caller, way.request("a.test", "/public/unsafe"));
  way.refuse(caller, way.request("b.test"));
  way.refuse(caller, way.request("c.test"));
}

}  // namespace

void examine_egress(Examiner& examiner) {
  std::unique_ptr<Crossing> way;
  if (!examiner.promise("it starts", [&] { way = std::make_unique<Crossing>(examiner); })) return;
  Keeper& keeper = way->keeper;
  Grants only_a;
  only_a.allow = {way->rule("a.test")};
  examine_judgement(examiner, *way, only_a);
  if (can(examiner.descriptor(), "inspect")) {
    examiner.promise(
        "a request to an inspected host goes on only if the gatekeeper allows it, before its credential", [&] {
          Grants grants;
          grants.credentials.push_back({"key", {way->rule("a.test")}, "X-Key", "s3cret", {}, true});
          grants.inspected = {{"a.test"}, {"b.test"}};
          grants.max_inspected_body = 10;
          const std::string caller = keeper.admit(grants);
          const auto with_body = [&](const std::string& body) {
            return way->request("a.test", "/", "Content-Length: " + std::to_string(body.size()) + "\r\n", "POST") +
                   body;
          };
          require(way->pass(caller, with_body("")).find("s3cret") != std::string::npos, "an allowed one was refused");
          for (const char* body : {"refuse", "throw", "over the limit"}) way->refuse(caller, with_body(body));
          way->refuse(caller, way->request("b.test"));
        });
  }
  examiner.promise("a service's path goes to the gatekeeper, with the caller", [&] {
    Grants grants;
    grants.services.emplace_back().route = "services/check";
    const std::string caller = keeper.admit(grants);
    const std::string answer =
        way->pass(caller, "GET /services/check/x HTTP/1.1\r\nHost: g\r\nConnection: close\r\n\r\n");
    require(answer.find("served " + caller + "/services/check/x") != std::string::npos, "it did not");
  });
  examiner.promise("`revoked` closes a run's connections, and may be repeated", [&] {
    const std::string caller = keeper.admit(only_a);
    way->require_closed_by(caller, [&] {
      keeper.forget(caller);
      for (int i = 0; i < 2; ++i) way->gateway->revoked(caller);
    });
  });
  examiner.promise("`changed` closes what a run may no longer reach", [&] {
    const std::string caller = keeper.admit(only_a);
    way->require_closed_by(caller, [&] {
      keeper.withdraw_grants(caller);
      way->gateway->changed(caller);
    });
  });
  examiner.promise("connections are closed when an identity is not confirmed by `valid_until`", [&] {
    const std::string caller = keeper.admit(only_a, 2s);
    way->require_closed_by(caller, [&] { keeper.forget(caller); });
  });
  way.reset();
  examiner.promise("hosts and paths are judged by the host's matcher, and not by a copy",
                   [&] { require_use_of_matcher(examiner); });
}

}  // namespace sandmoat::conformance
