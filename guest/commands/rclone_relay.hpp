#pragma once

#include <set>
#include <sstream>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/buffers_to_string.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/write.hpp>

#include <sandmoat/http_helpers.hpp>

#include "guest/sockets.hpp"

namespace sandmoat::guest::commands {

/// Stands between one rclone command and the drive, and lets through only the deletions that the command was asked for.
///
/// rclone deletes a file after any upload that it thinks has failed, although the drive still has the old file, or the
/// whole new one. The drive cannot tell that request from one that is meant, because the upload may never have reached
/// it. This relay sees every attempt.
class RcloneRelay {
 public:
  enum class Job : std::uint8_t {
    other,
    /// It removes folders with all that they hold. rclone sends the same request for a folder that it saw empty.
    purge,
    /// It moves files within the drive. rclone would delete each target first, so it is made to copy and then delete
    /// the source. The relay turns those two requests into one move.
    rename,
  };

  /// `gateway` is an address and a port.
  RcloneRelay(asio::io_context& loop, std::string gateway, Job job)
      : listener_(loop, {asio::ip::address_v4::loopback(), 0}), gateway_(std::move(gateway)), job_(job) {
    checked(::fcntl(listener_.native_handle(), F_SETFD, FD_CLOEXEC), "the relay to the drive");
    listener_.set_option(asio::ip::tcp::no_delay(true));  // Accepted sockets inherit it.
  }

  [[nodiscard]] std::string url() const {
    return "http://127.0.0.1:" + std::to_string(listener_.local_endpoint().port()) + "/drive/";
  }

  Task<> accept() {
    while (true) {
      auto client = co_await listener_.async_accept(asio::use_awaitable);
      asio::co_spawn(listener_.get_executor(), serve(Descriptor(listener_.get_executor(), client.release())),
                     asio::detached);
    }
  }

 private:
  using Head = boost::beast::http::request_header<>;

  static std::string answer(const std::string& status, const std::string& text) {
    return "HTTP/1.1 " + status + "\r\nConnection: close\r\nContent-Length: " + std::to_string(text.size()) +
           "\r\n\r\n" + text;
  }

  // Adjusts a request for the drive. Returns the relay's own answer if the request must not go there.
  std::string review(Head& head) {
    using boost::beast::http::field;
    using boost::beast::http::verb;
    const std::string path = percent_decode(path_in(head.target()));
    head.set(field::host, gateway_);
    head.set(field::connection, "close");  // The next request then gets a connection, and a review, of its own.
    if (head.method() == verb::put) written_.insert(path);
    if (head.method() == verb::copy) {
      const std::string destination = head[field::destination];
      written_.insert(percent_decode(destination.substr(destination.find("/drive/"))));
    }
    if (head.method() == verb::copy && job_ == Job::rename) {
      head.method(verb::move);
      head.set(field::overwrite, "T");
      moved_.insert(path);
    }
    if (head.method() != verb::delete_) return "";
    if (moved_.contains(path)) return answer("204 No Content", "");
    if (written_.contains(path)) return answer("409 Conflict", "a command cannot delete a file that it has uploaded");
    head.target(std::string(head.target()) + (job_ == Job::purge ? "?recursive=true" : "?recursive=false"));
    return "";
  }

  Task<> serve(Descriptor client) {
    boost::beast::flat_buffer received;
    boost::beast::http::request_parser<boost::beast::http::empty_body> parser;
    parser.body_limit(UINT64_MAX);
    co_await boost::beast::http::async_read_header(client, received, parser, asio::use_awaitable);
    std::string own_answer = review(parser.get());
    if (own_answer.empty()) {
      std::ostringstream head;
      head << parser.get().base();
      const std::string start = head.str() + boost::beast::buffers_to_string(received.data());
      try {
        Descriptor gateway = co_await connect_to(gateway_);
        co_await asio::async_write(gateway, asio::buffer(start), asio::use_awaitable);
        splice(std::move(client), std::move(gateway), nullptr);
        co_return;
      } catch (const std::exception& error) {
        own_answer = answer("503 Service Unavailable", error.what());
      }
    }
    co_await asio::async_write(client, asio::buffer(own_answer), asio::use_awaitable);
  }

  asio::ip::tcp::acceptor listener_;
  std::string gateway_;
  Job job_;
  std::set<std::string> written_;
  std::set<std::string> moved_;
};

}  // namespace sandmoat::guest::commands
