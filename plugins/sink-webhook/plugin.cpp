// Posts the events to a URL, as `{"items": [EVENT, ...]}`.
#include <sandmoat/sink.hpp>
#include <sandmoat/webhook.hpp>

namespace sandmoat::sink {
namespace {

class WebhookSink : public EventSink {
 public:
  WebhookSink(Host& host, const Settings& settings)
      : webhook_("sink-webhook", host, settings, std::chrono::seconds(30)) {}

  void start(HttpClient& client) override { client_ = &client; }

  void deliver(const SinkBatch& batch, const std::stop_token& stop) override {
    const std::string id =
        "events-" + std::to_string(batch.events.front().seq) + "-" + std::to_string(batch.events.back().seq);
    webhook_.post(*client_, id, R"({"items":[)" + join({batch.json.begin(), batch.json.end()}, ",") + "]}", stop);
  }

 private:
  Webhook webhook_;
  HttpClient* client_ = nullptr;
};

constexpr std::array settings{
    Webhook::url_setting,
    Webhook::token_setting,
    Webhook::signing_key_setting,
    Setting{"timeout", SettingType::duration, "For each batch. Default: 30s."},
};

}  // namespace
}  // namespace sandmoat::sink

const sandmoat::Descriptor sandmoat_plugin{
    .kind = sandmoat::EventSink::kind,
    .name = "sink-webhook",
    .version = SANDMOAT_VERSION,
    .summary = "Posts every event to a URL, in signed batches",
    .settings = sandmoat::sink::settings,
    .create = sandmoat::construct<sandmoat::sink::WebhookSink>,
};
