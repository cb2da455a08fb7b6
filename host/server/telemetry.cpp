#include "host/server/telemetry.hpp"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include "core/json.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

constexpr std::array<std::string_view, 4> level_names{"debug", "info", "warning", "error"};

// The members of events that hold what a caller or an agent wrote. A log has more readers than a project's events do.
constexpr std::array contents_of_events{"action", "argv", "input", "message", "output", "prompt", "text"};

std::string help_for(const std::string& name) {
  static const std::map<std::string, std::string> help{
      {"api_requests", "API requests, by route and status."},
      {"broker_requests", "Requests to the identity broker, by result."},
      {"gateway_requests", "Requests to the gateway, by result."},
      {"run_start_seconds", "Time from a request for a run until it is ready."},
      {"runs", "The runs that this host drives, by state."},
      {"runs_ended", "Runs that have ended, by reason."},
  };
  const auto found = help.find(name);
  return found == help.end() ? "" : found->second;
}

}  // namespace

struct Telemetry::Backends {
  spdlog::logger logger{"sandmoat", std::make_shared<spdlog::sinks::stderr_sink_mt>()};
  prometheus::Registry registry;
};

Telemetry::Telemetry(const std::string& level, const std::string& format)
    : level_(static_cast<LogLevel>(std::ranges::find(level_names, level) - level_names.begin())),
      json_(format == "json"),
      backends_(std::make_unique<Backends>()) {
  backends_->logger.set_pattern("%v");
}

Telemetry::~Telemetry() = default;

void Telemetry::log(LogLevel level, std::string_view message) { log(level, message, Json::object()); }

void Telemetry::log(LogLevel level, std::string_view message, const Json& fields) {
  if (!logs(level)) return;
  const std::string time = format_time(system_now());
  const std::string name(level_names.at(static_cast<std::size_t>(level)));
  std::string line;
  if (json_) {
    Json record{{"time", time}, {"level", name}, {"message", message}};
    record.update(fields);
    line = record.dump(-1, ' ', true, Json::error_handler_t::replace);
  } else {
    line = time + " " + name + " " + std::string(message);
    for (const auto& field : fields.items()) {
      if (field.key() != "time" && !field.value().is_null()) line += " " + field.key() + "=" + to_text(field.value());
    }
    line = printable(line);
  }
  backends_->logger.log(spdlog::level::critical, spdlog::string_view_t(line));
}

void Telemetry::log_event(Json event) {
  const LogLevel level = event.at("type") == "message.delta" ? LogLevel::debug : LogLevel::info;
  if (!logs(LogLevel::debug)) {
    for (const char* name : contents_of_events) event.at("data").erase(name);
  }
  log(level, "event", event);
}

void Telemetry::count(const std::string& name, const Labels& labels, double amount) {
  auto& family =
      prometheus::BuildCounter().Name("sandmoat_" + name + "_total").Help(help_for(name)).Register(backends_->registry);
  family.Add(labels).Increment(amount);
}

void Telemetry::set(const std::string& name, const Labels& labels, double value) {
  prometheus::BuildGauge()
      .Name("sandmoat_" + name)
      .Help(help_for(name))
      .Register(backends_->registry)
      .Add(labels)
      .Set(value);
}

void Telemetry::observe_seconds(const std::string& name, const Labels& labels, double seconds) {
  const prometheus::Histogram::BucketBoundaries buckets{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25,
                                                        0.5,   1,      2.5,   5,    10,    30,   65};
  auto& family =
      prometheus::BuildHistogram().Name("sandmoat_" + name).Help(help_for(name)).Register(backends_->registry);
  family.Add(labels, buckets).Observe(seconds);
}

std::string Telemetry::metrics() const { return prometheus::TextSerializer().Serialize(backends_->registry.Collect()); }

}  // namespace sandmoat::host
