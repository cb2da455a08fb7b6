#include <sandmoat/sink.hpp>

#include "broken_server.hpp"

namespace sandmoat::conformance {
namespace {

struct SampleBatch {
  SampleBatch(std::int64_t count, const std::string& text) {
    for (std::int64_t seq = 1; seq <= count; ++seq) {
      const std::string data = R"({"text":")" + text + "\"}";
      events.push_back({.seq = seq, .type = "check", .actor = "host", .origin = "host", .data = data});
      json.push_back(R"({"seq":)" + std::to_string(seq) + R"(,"time":"1970-01-01T00:00:00.000Z","type":"check",)" +
                     R"("project":null,"run":null,"turn":null,"actor":"host","origin":"host","data":)" + data + "}");
    }
  }
  [[nodiscard]] SinkBatch view() const { return {events, json}; }

  std::vector<Event> events;
  std::vector<std::string> json;
};

}  // namespace

void examine_sink(Examiner& examiner) {
  using Fault = BrokenServer::Fault;
  const auto faults = {Fault::down, Fault::error, Fault::missing};
  if (!examiner.promise("it starts while its receiver fails",
                        [&] { with_each_fault<EventSink>(examiner, faults, [](auto&, auto&) {}); })) {
    return;
  }
  const SampleBatch one(1, "check");
  examiner.promise("it takes a batch of any size and text, and the same one again, or throws `Error`", [&] {
    with_each_fault<EventSink>(examiner, {Fault::wrong_page}, [&](EventSink& plugin, BrokenServer& /*server*/) {
      for (const SampleBatch& batch :
           {one, one, SampleBatch(500, R"(\u0000\n\"%s'é)"), SampleBatch(1, std::string(2 * MiB, 'x'))}) {
        failure_of([&] { plugin.deliver(batch.view(), {}); });
      }
    });
  });
  examiner.promise("it throws if its receiver has not taken the events", [&] {
    with_each_fault<EventSink>(examiner, faults, [&](EventSink& plugin, BrokenServer& server) {
      const int before = server.calls;
      const bool threw = !failure_of([&] { plugin.deliver(one.view(), {}); }).empty();
      require(threw || server.calls == before, "it returned, so those events would be lost");
    });
  });
  examiner.promise("it gives up promptly when it is stopped", [&] {
    with_each_fault<EventSink>(examiner, {Fault::silent}, [&](EventSink& plugin, BrokenServer& /*server*/) {
      require_stoppable([&](const std::stop_token& stop) { plugin.deliver(one.view(), stop); });
    });
  });
}

}  // namespace sandmoat::conformance
