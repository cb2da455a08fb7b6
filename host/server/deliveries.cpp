#include "host/server/deliveries.hpp"

#include <sandmoat/pause.hpp>

#include "core/events.hpp"
#include "core/failures.hpp"

namespace sandmoat::host {
namespace {

constexpr std::int64_t max_batch_events = 500;
// With its envelopes, a batch stays under the 1 MiB that many web servers take by default.
constexpr std::int64_t max_batch_bytes = 512 * KiB;
constexpr Duration delivery_interval = std::chrono::milliseconds(200);
constexpr Duration longest_delivery_pause = std::chrono::seconds(10);

}  // namespace

Deliveries::Deliveries(const Config& config, Host& host, Store& store)
    : host_(host), store_(store), cursors_(offered_by<CursorStore>(store)) {
  if (!config.sinks.empty() && cursors_ == nullptr) {
    throw Error(code::unsupported, "`plugins.sinks` needs a store that can keep a sink's cursor, which " +
                                       config.store.plugin.name() + " cannot");
  }
  for (const ConfiguredPlugin& sink : config.sinks) {
    Delivery& delivery = deliveries_.emplace_back();
    delivery.name = sink.plugin.name();
    delivery.sink = sink.create<EventSink>(host);
  }
}

void Deliveries::start(const std::string& host_id, HttpClient& client) {
  host_id_ = host_id;
  for (Delivery& delivery : deliveries_) {
    delivery.sink->start(client);
    cursors_->claim(delivery.name, host_id_, host_.now());
    delivery.thread = std::jthread([this, &delivery](const std::stop_token& stop) { follow(delivery, stop); });
  }
}

void Deliveries::stop() {
  for (Delivery& delivery : deliveries_) delivery.thread.request_stop();
  for (Delivery& delivery : deliveries_) delivery.thread = {};
}

std::map<std::string, double> Deliveries::lag() const {
  const Time now = host_.now();
  std::map<std::string, double> seconds;
  for (const Delivery& delivery : deliveries_) {
    seconds[delivery.name] = std::chrono::duration<double>(now - std::min(delivery.waiting_since.load(), now)).count();
  }
  return seconds;
}

void Deliveries::follow(Delivery& delivery, const std::stop_token& stop) {
  const std::string subject = "the sink " + delivery.name;
  bool was_failing = false;
  Duration wait{};
  while (pause(wait, stop)) {
    bool has_more = false;
    const auto failure = core::error_from([&] { has_more = deliver_next(delivery, stop); });
    if (stop.stop_requested()) return;
    if (failure) {
      host_.count("sink_failures", {{"sink", delivery.name}}, 1);
      if (!was_failing) host_.log(LogLevel::warning, subject + " is behind, and its events wait: " + failure->what());
      wait = std::clamp(2 * wait, delivery_interval, longest_delivery_pause);
    } else {
      if (was_failing) host_.log(LogLevel::info, subject + " takes events again");
      wait = has_more ? Duration() : delivery_interval;
    }
    was_failing = failure.has_value();
  }
}

bool Deliveries::deliver_next(Delivery& delivery, const std::stop_token& stop) {
  SinkCursor cursor = cursors_->claim(delivery.name, host_id_, host_.now());
  const bool is_ours = cursor.host == host_id_;
  // The other replicas look only to know the lag.
  const EventPage page = store_.runs().events(
      {.after = cursor.seq, .limit = is_ours ? max_batch_events : 1, .max_bytes = max_batch_bytes});
  delivery.waiting_since = page.events.empty() ? Time::max() : page.events.front().time;
  if (!is_ours || page.events.empty()) return false;

  std::vector<std::string> json;
  std::ranges::transform(page.events, std::back_inserter(json), core::event_as_json);
  delivery.sink->deliver({page.events, json}, stop);
  host_.count("sink_events", {{"sink", delivery.name}}, static_cast<double>(page.events.size()));
  cursor.seq = page.events.back().seq;
  const bool has_more = cursors_->advance(delivery.name, cursor, host_.now()) && page.more;
  if (!page.more) delivery.waiting_since = Time::max();
  return has_more;
}

}  // namespace sandmoat::host
