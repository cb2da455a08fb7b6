#include "client.hpp"

#include <Poco/Net/HTTPClientSession.h>
#include <Poco/Net/HTTPRequest.h>
#include <Poco/Net/HTTPResponse.h>
#include <Poco/Net/SecureStreamSocket.h>
#include <Poco/NumberParser.h>
#include <Poco/URI.h>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/http_helpers.hpp>
#include <sandmoat/pause.hpp>

#include "credentials.hpp"

namespace sandmoat::k8s {
namespace {

namespace net = Poco::Net;
using std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr long connect_seconds = 5;
constexpr long answer_seconds = 15;
// Short, so that a connection which has died without a word is soon replaced.
constexpr long watch_seconds = 50;
constexpr std::size_t max_idle = 16;
constexpr const char* json_type = "application/json";
constexpr const char* metadata_type = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

struct Request {
  std::string method;
  std::string target;
  std::string body;
  const char* type = json_type;
  const char* accept = json_type;
  std::stop_token stop;
  std::function<void(std::istream&)> follow;  // Reads a successful answer that has no end in sight.
};

std::string text_of(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace

Refusal::Refusal(int status_, const Json& answer, const std::string& request)
    : Error(status_ >= 500 || status_ == 429 || status_ == 401 ? code::unavailable : code::sandbox_failed,
            "Kubernetes answered " + std::to_string(status_) + " to " + path_in(request) + ": " +
                text_at(answer, {"message"})),
      status(status_),
      reason(text_at(answer, {"reason"})) {}

class Client::Transport {
 public:
  Transport(Cluster cluster, Host& host, Duration timeout)
      : credentials_(std::move(cluster)), url_(parse(credentials_.cluster().server)), host_(host), timeout_(timeout) {}

  Json send(const Request& request) {
    const auto end = steady_clock::now() + timeout_;
    bool renewed = false;
    for (Duration backoff = 50ms;; backoff = std::min<Duration>(backoff * 2, 2s)) {
      const auto credential = credentials_.current();
      Duration wait = backoff;
      try {
        return exchange(request, *credential, wait);
      } catch (const Refusal& refusal) {
        if (refusal.status == 401) credentials_.refused(credential);
        const bool again = refusal.status == 401 ? !std::exchange(renewed, true) : refusal.code() == code::unavailable;
        if (!again || steady_clock::now() + wait > end) throw;
      } catch (const Poco::Exception& error) {
        // A watch is not retried here, because that would repeat its events. Its caller resumes it from the last one.
        if (request.follow || steady_clock::now() + wait > end) {
          throw Error(code::unavailable,
                      "cannot reach Kubernetes at " + credentials_.cluster().server + ": " + error.displayText());
        }
      }
      if (!pause(wait, request.stop)) throw Error(code::unavailable, "the request to Kubernetes was cancelled");
    }
  }

  Listing list(const std::string& collection, const std::string& query, const char* accept,
               const std::stop_token& stop) {
    Listing all;
    std::string next;
    for (int restarts = 0;;) {
      const std::string target = collection + "?limit=" + std::to_string(page_size) + "&" + query +
                                 (next.empty() ? "" : "&continue=" + percent_encode(next));
      try {
        Json page = send({.method = "GET", .target = target, .accept = accept, .stop = stop});
        for (Json& item : page["items"]) all.items.push_back(std::move(item));
        all.version = text_at(page, {"metadata", "resourceVersion"});
        next = text_at(page, {"metadata", "continue"});
        if (next.empty()) return all;
      } catch (const Refusal& refusal) {
        // The snapshot that the earlier pages came from has expired.
        if (refusal.status != 410 || ++restarts > 3) throw;
        all = {};
        next.clear();
      }
    }
  }

 private:
  struct Connection {
    net::Context::Ptr tls;
    std::unique_ptr<net::HTTPClientSession> session;
  };

  static Poco::URI parse(const std::string& server) {
    try {
      return Poco::URI(server);
    } catch (const Poco::Exception&) {
      throw Error(code::invalid, "the Kubernetes API server's URL is not valid");
    }
  }

  Connection connection_for(const Credential& credential) {
    {
      const std::scoped_lock lock(mutex_);
      while (!idle_.empty()) {
        Connection kept = std::move(idle_.back());
        idle_.pop_back();
        if (kept.tls == credential.tls && !wait_for(kept.session->socket().impl()->sockfd(), POLLIN, 0)) return kept;
      }
    }
    const std::string& name =
        credentials_.cluster().server_name.empty() ? url_.getHost() : credentials_.cluster().server_name;
    net::StreamSocket socket;
    socket.connect(net::SocketAddress(url_.getHost(), url_.getPort()), Poco::Timespan(connect_seconds, 0));
    socket.setNoDelay(true);
    socket.setSendTimeout(Poco::Timespan(answer_seconds, 0));
    socket.setReceiveTimeout(Poco::Timespan(connect_seconds, 0));
    net::SecureStreamSocket secure = net::SecureStreamSocket::attach(socket, name, credential.tls);
    // After a handshake that has timed out there is no certificate, which Poco would take for a matching name.
    if (!secure.havePeerCertificate()) throw Poco::TimeoutException("the TLS handshake did not finish");
    secure.verifyPeerCertificate(name);
    auto session = std::make_unique<net::HTTPClientSession>(secure);
    session->setKeepAlive(true);
    session->setKeepAliveTimeout(Poco::Timespan(3650, 0, 0, 0, 0));  // It must never connect again by itself.
    return {credential.tls, std::move(session)};
  }

  Json exchange(const Request& request, const Credential& credential, Duration& wait) {
    host_.count("kubernetes_requests", {{"verb", request.follow ? "WATCH" : request.method}}, 1);
    Connection connection = connection_for(credential);
    net::HTTPClientSession& session = *connection.session;
    session.socket().setReceiveTimeout(Poco::Timespan(answer_seconds + (request.follow ? watch_seconds : 0), 0));
    net::HTTPResponse response;
    std::ostringstream body;
    {
      const Fd socket(::fcntl(session.socket().impl()->sockfd(), F_DUPFD_CLOEXEC, 0));
      const std::stop_callback hang_up(request.stop, [&] { ::shutdown(socket.get(), SHUT_RDWR); });
      net::HTTPRequest header = header_for(request, credential);
      session.sendRequest(header) << request.body;
      std::istream& answer = session.receiveResponse(response);
      if (request.follow && response.getStatus() == 200) {
        request.follow(answer);
        return {};
      }
      body << answer.rdbuf();
    }
    Json parsed = Json::parse(body.view(), nullptr, false);
    const int status = response.getStatus();
    if (status < 300 && !parsed.is_object()) throw Poco::IOException("its answer was cut short, or is not JSON");
    if (const std::scoped_lock lock(mutex_);
        parsed.is_object() && response.getKeepAlive() && idle_.size() < max_idle && !request.stop.stop_requested()) {
      idle_.push_back(std::move(connection));
    }
    if (status < 300) return parsed;
    if (unsigned seconds = 0; Poco::NumberParser::tryParseUnsigned(response.get("Retry-After", ""), seconds)) {
      wait = std::max<Duration>(wait, std::chrono::seconds(seconds));
    }
    throw Refusal(status, parsed.is_object() ? parsed : Json{{"message", response.getReason()}},
                  request.method + " " + request.target);
  }

  [[nodiscard]] net::HTTPRequest header_for(const Request& request, const Credential& credential) const {
    std::string prefix = url_.getPath();
    if (prefix.ends_with('/')) prefix.pop_back();
    net::HTTPRequest header(request.method, prefix + request.target, net::HTTPMessage::HTTP_1_1);
    header.setHost(url_.getHost(), url_.getPort());
    header.set("User-Agent", "sandmoat/" SANDMOAT_VERSION);
    header.set("Accept", request.accept);
    if (!credential.token.empty()) header.set("Authorization", "Bearer " + credential.token);
    if (!request.body.empty()) {
      header.setContentType(request.type);
      header.setContentLength64(std::ssize(request.body));
    }
    return header;
  }

  Credentials credentials_;
  Poco::URI url_;
  Host& host_;
  Duration timeout_;
  std::mutex mutex_;
  std::vector<Connection> idle_;
};

Client::Client(Cluster cluster, Host& host, Duration timeout)
    : transport_(std::make_unique<Transport>(std::move(cluster), host, timeout)) {}

Client::~Client() = default;

std::optional<Json> Client::get(const std::string& path) {
  try {
    return std::make_optional(transport_->send({"GET", path}));
  } catch (const Refusal& refusal) {
    if (refusal.status != 404) throw;
    return std::nullopt;
  }
}

Json Client::post(const std::string& path, const Json& body) { return transport_->send({"POST", path, text_of(body)}); }

Json Client::create(const std::string& collection, const Json& object) {
  try {
    return post(collection, object);
  } catch (const Refusal& refusal) {
    if (refusal.reason != "AlreadyExists") throw;
    return transport_->send({"GET", collection + "/" + name_of(object)});
  }
}

Json Client::apply(const std::string& collection, const Json& object) {
  return transport_->send({"PATCH", collection + "/" + name_of(object) + "?fieldManager=sandmoat&force=true",
                           text_of(object), "application/apply-patch+yaml"});
}

Json Client::patch(const std::string& path, const Json& change) {
  return transport_->send({"PATCH", path, text_of(change), "application/strategic-merge-patch+json"});
}

bool Client::remove(const std::string& path) {
  try {
    transport_->send({"DELETE", path});
    return true;
  } catch (const Refusal& refusal) {
    if (refusal.status != 404) throw;
    return false;
  }
}

Client::Listing Client::list(const std::string& collection, const std::string& query, const std::stop_token& stop) {
  return transport_->list(collection, query, json_type, stop);
}

Client::Listing Client::list_metadata(const std::string& collection, const std::string& query) {
  return transport_->list(collection, query, metadata_type, {});
}

void Client::watch(const std::string& collection, const std::string& query, const std::string& version,
                   const std::stop_token& stop, const std::function<void(const std::string&, Json)>& take) {
  std::optional<Json> failure;
  const auto follow = [&](std::istream& events) {
    for (std::string line; !failure && std::getline(events, line);) {
      Json event = Json::parse(line, nullptr, false);
      if (!event.is_object()) return;  // It was cut short.
      if (text_at(event, {"type"}) == "ERROR") {
        failure.emplace(at(event, {"object"}));
      } else {
        take(text_at(event, {"type"}), std::move(event["object"]));
      }
    }
  };
  const std::string target = collection +
                             "?watch=true&allowWatchBookmarks=true&timeoutSeconds=" + std::to_string(watch_seconds) +
                             "&resourceVersion=" + percent_encode(version) + "&" + query;
  transport_->send({.method = "GET", .target = target, .stop = stop, .follow = follow});
  if (failure)
    throw Refusal(at(*failure, {"code"}).is_number() ? failure->at("code").get<int>() : 500, *failure, "GET " + target);
}

}  // namespace sandmoat::k8s
