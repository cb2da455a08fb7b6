#include "cli/streams.hpp"

#include <sandmoat/streams.hpp>

#include "host/input/text.hpp"

namespace sandmoat::host::cli {
namespace {

constexpr std::uint64_t part_size = 1 * MiB;

// Across a network it asks for one part at a time. The sandbox keeps a part until the next is asked for, so nothing
// is lost with the bytes that were on their way when a connection broke.
class ProcessOutput : public Reader {
 public:
  ProcessOutput(const Client& client, std::string path, std::stop_token stop)
      : client_(client), path_(std::move(path)), stop_(std::move(stop)) {}

  std::size_t read(std::span<char> buffer) override {
    std::size_t size = 0;
    client_.retry([&] { size = read_or_fail(buffer); }, stop_, Effort::waiting);
    offset_ += size;
    return size;
  }

 private:
  std::size_t read_or_fail(std::span<char> buffer) {
    while (!ended_) {
      std::unique_ptr<Reader> part = part_ ? std::move(part_) : next_part();
      if (const std::size_t size = part->read(buffer)) {
        part_ = std::move(part);
        return size;
      }
      ended_ = client_.is_embedded() || (offset_ == part_offset_ && confirm_end());
    }
    return 0;
  }

  // An empty part marks the end, but a proxy can make a cut look the same. Throws if that has happened.
  [[nodiscard]] bool confirm_end() const {
    const std::size_t slash = path_.rfind('/');
    const Json process = client_.call("GET", path_.substr(0, slash), {}, stop_);
    if (process.at("running") == false && process.at(path_.substr(slash + 1) + "_bytes") <= offset_) return true;
    throw Error(code::unavailable, "the command's output was cut short");
  }

  std::unique_ptr<Reader> next_part() {
    part_offset_ = offset_;
    HttpRequest request{
        .method = "GET", .target = path_ + "?follow=true&offset=" + std::to_string(offset_), .stop = stop_};
    if (!client_.is_embedded()) request.target += "&limit=" + std::to_string(part_size);
    // A long output keeps its connection, which saves a handshake for each part.
    if (offset_ >= part_size) request.headers["connection"] = "keep-alive";
    return client_.send_once(request).body;
  }

  const Client& client_;
  std::string path_;
  std::stop_token stop_;
  std::unique_ptr<Reader> part_;
  std::uint64_t part_offset_ = 0;
  std::uint64_t offset_ = 0;
  bool ended_ = false;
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
  client.retry(write, stop, Effort::waiting);
}

void follow_events(const Client& client, const std::string& target, const std::function<bool(const Json&)>& take) {
  HttpRequest request{.method = "GET", .target = target, .headers = {{"accept", "text/event-stream"}}};
  std::string buffer(64 * KiB, '\0');
  std::unique_ptr<Reader> stream;
  std::string pending;
  std::size_t size = 0;
  const auto read = [&] {
    if (!stream) pending.clear();
    std::unique_ptr<Reader> open = stream ? std::move(stream) : client.send_once(request).body;
    size = open->read(buffer);
    stream = std::move(open);
  };
  while (true) {
    client.retry(read, {}, Effort::waiting);
    if (size == 0) return;
    auto lines = split(pending.append(buffer, 0, size), '\n');
    pending = std::move(lines.back());
    lines.pop_back();
    for (const auto& line : lines) {
      if (!line.starts_with("data: ")) continue;
      const Json event = Json::parse(line.substr(6));
      request.headers["last-event-id"] = event.at("seq").dump();
      if (!take(event)) return;
    }
  }
}

}  // namespace sandmoat::host::cli
