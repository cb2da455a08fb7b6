#pragma once

#include <sandmoat/forwarding.hpp>
#include <sandmoat/sink.hpp>

namespace sandmoat {

/// The base of a plugin that wraps a sink.
class ForwardingEventSink : public ForwardingPlugin<EventSink> {
 public:
  using ForwardingPlugin::ForwardingPlugin;

  void start(HttpClient& client) override { inner_->start(client); }
  void deliver(const SinkBatch& batch, const std::stop_token& stop) override { inner_->deliver(batch, stop); }
};
static_assert(!std::is_abstract_v<ForwardingEventSink>);

}  // namespace sandmoat
