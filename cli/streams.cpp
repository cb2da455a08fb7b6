#include "cli/streams.hpp"

#include <sandmoat/streams.hpp>

#include "cli/resuming_reader.hpp"
#include "cli/text.hpp"

namespace sandmoat::cli {
namespace {

constexpr std::uint64_t part_size = 1 * MiB;

// Across a network it asks for one part at a time. The sandbox keeps a part until the next is asked for, so nothing
// is lost with the bytes that were on their way when a connection broke.
class ProcessOutput : public ResumingReader {
 public:
  ProcessOutput(const Client& api, std::string path, std::stop_token stop)
      : ResumingReader(api, std::move(stop), RetryPolicy::waiting), path_(std::move(path)) {}

 private:
  std::unique_ptr<Reader> open() override {
    part_offset_ = offset();
    HttpRequest request{
        .method = "GET", .target = path_ + "?follow=true&offset=" + std::to_string(offset()), .stop = stop_token()};
    if (!client().is_embedded()) request.target += "&limit=" + std::to_string(part_size);
    // A long output keeps its connection, which saves a handshake for each part.
    if (offset() >= part_size) request.headers["connection"] = "keep-alive";
    return client().send_once(request).body;
  }

  // An empty part marks the end, provided that the process has exited and wrote no more than has been read.
  bool is_complete() override {
    if (client().is_embedded()) return true;
    if (offset() > part_offset_) return false;
    const std::size_t slash = path_.rfind('/');
    const Json process = client().call("GET", path_.substr(0, slash), {}, stop_token());
    if (process.at("running") == false && process.at(path_.substr(slash + 1) + "_bytes") <= offset()) return true;
    throw Error(code::unavailable, "the command's output was cut short");
  }

  std::string path_;
  std::uint64_t part_offset_ = 0;
};

// Server-sent events. After a break it asks for those that follow the last whole event.
class EventFeed : public ResumingReader {
 public:
  EventFeed(const Client& api, std::optional<std::string> run, std::string target, std::stop_token stop)
      : ResumingReader(api, std::move(stop), RetryPolicy::waiting), run_(std::move(run)), target_(std::move(target)) {}

  // Returns false if `take` did, and true at the end of the stream.
  bool for_each(const std::function<bool(const Json&)>& take) {
    std::string buffer(64 * KiB, '\0');
    while (const std::size_t size = read(buffer)) {
      auto lines = split(unfinished_line_.append(buffer, 0, size), '\n');
      unfinished_line_ = std::move(lines.back());
      lines.pop_back();
      for (const auto& line : lines) {
        if (!line.starts_with("data: ")) continue;
        const Json event = Json::parse(line.substr(6));
        last_seq_ = event.at("seq").dump();
        if (!take(event)) return false;
      }
    }
    return true;
  }

  // Empty before the first event.
  [[nodiscard]] const std::string& last_seq() const { return last_seq_; }

 private:
  std::unique_ptr<Reader> open() override {
    unfinished_line_.clear();
    HttpRequest request{.method = "GET", .target = target_, .headers = {{"accept", "text/event-stream"}}};
    request.stop = stop_token();
    if (!last_seq_.empty()) request.headers["last-event-id"] = last_seq_;
    return client().send_once(request).body;
  }

  // The server ends the stream only when its run has been deleted.
  bool is_complete() override {
    if (client().is_embedded() || (run_ && client().call("GET", run_path(*run_)).at("state") == "deleted")) return true;
    throw Error(code::unavailable, "the events were cut short");
  }

  std::optional<std::string> run_;
  std::string target_;
  std::string unfinished_line_;
  std::string last_seq_;
};

}  // namespace

std::unique_ptr<Reader> read_process_output(const Client& client, std::string path, std::stop_token stop) {
  return std::make_unique<ProcessOutput>(client, std::move(path), std::move(stop));
}

void write_process_input(const Client& client, const std::string& process, std::uint64_t offset, std::string_view bytes,
                         const std::stop_token& stop) {
  const std::string target = process + "/stdin?offset=" + std::to_string(offset);
  const auto write = [&] {
    StringReader body{std::string(bytes)};
    static_cast<void>(client.send_once({.method = "POST", .target = target, .body = &body, .stop = stop}));
  };
  client.retry(write, stop, RetryPolicy::waiting);
}

void follow_events(const Client& client, const std::optional<std::string>& run, const std::string& target,
                   const std::function<bool(const Json&)>& take, const std::stop_token& stop) {
  EventFeed feed(client, run, target, stop);
  // Even the stream of a deleted run may have been cut short. It gets no new events, so a list has all that are left.
  if (feed.for_each(take) && !stop.stop_requested()) client.for_each_item(target, take, feed.last_seq());
}

}  // namespace sandmoat::cli
