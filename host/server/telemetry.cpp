#include "host/server/telemetry.hpp"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include "core/events.hpp"
#include "core/json.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

// spdlog writes the time and the level, and `%v` is the rest of the line. Its names for the levels are ours.
constexpr const char* text_pattern = "%Y-%m-%dT%T.%eZ %l %v";
constexpr const char* json_pattern = R"({"time":"%Y-%m-%dT%T.%eZ","level":"%l",%v})";

spdlog::level::level_enum spdlog_level(LogLevel level) {
  constexpr std::array levels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn, spdlog::level::err};
  return levels.at(static_cast<std::size_t>(level));
}

std::string text_payload(std::string_view message, const Json& fields) {
  std::string payload(message);
  for (const auto& field : fields.items()) {
    if (!field.value().is_null()) payload += " " + field.key() + "=" + to_text(field.value());
  }
  return printable(payload);
}

// The members of an object, in ASCII, without the braces that the pattern has.
std::string json_payload(std::string_view message, const Json& fields) {
  Json members{{"message", message}};
  members.update(fields);
  const std::string object = members.dump(-1, ' ', true, Json::error_handler_t::replace);
  return object.substr(1, object.size() - 2);
}

// The members of events that hold what a caller or an agent wrote. A log has more readers than a project's events do.
constexpr std::array contents_of_events{"action", "argv", "input", "message", "output", "prompt", "text"};

std::string help_for(const std::string& name) {
  static const std::map<std::string, std::string> help{
      {"api_requests", "API requests, by route and status."},
      {"broker_requests", "Requests to the identity broker, by result."},
      {"config_reloads", "Reloads of the configuration, by result."},
      {"gateway_requests", "Requests to the gateway, by result."},
      {"policy_decisions", "Questions to policies, by policy and result."},
      {"refusals", "Failed sign-ins and refused API requests, by code."},
      {"run_start_seconds", "Time from a request for a run until it is ready."},
      {"runs", "The runs that this host drives, by state."},
      {"runs_ended", "Runs that have ended, by reason."},
      {"secrets", "The secrets that come from files and plugins, by state."},
      {"sink_events", "Events that this host has delivered, by sink."},
      {"sink_failures", "Deliveries that failed, by sink."},
      {"sink_lag_seconds", "The age of the oldest event that a sink has not had."},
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
    : format_(format == "json" ? Format::json : Format::text), backends_(std::make_unique<Backends>()) {
  backends_->logger.set_level(spdlog::level::from_str(level));
  backends_->logger.set_pattern(format_ == Format::json ? json_pattern : text_pattern, spdlog::pattern_time_type::utc);
}

Telemetry::~Telemetry() = default;

bool Telemetry::logs(LogLevel level) const { return backends_->logger.should_log(spdlog_level(level)); }

void Telemetry::log(LogLevel level, std::string_view message) { log(level, message, Json::object()); }

void Telemetry::log(LogLevel level, std::string_view message, const Json& fields) {
  if (logs(level)) write(level, system_now(), message, fields);
}

void Telemetry::log_event(const Event& event) {
  const LogLevel level = event.type == "message.delta" ? LogLevel::debug : LogLevel::info;
  if (!logs(level)) return;
  Json fields = core::envelope_of(event);
  // The data is read back whatever its type, so that no new type of event can forget to keep its contents out of the
  // log.
  fields["data"] = Json::parse(event.data);
  if (!logs(LogLevel::debug)) {
    for (const char* name : contents_of_events) fields.at("data").erase(name);
  }
  // A line of JSON is the event itself, and so has the event's time. Lines of text keep the order of their times.
  fields.erase("time");
  write(level, format_ == Format::json ? event.time : system_now(), "event", fields);
}

void Telemetry::write(LogLevel level, Time time, std::string_view message, const Json& fields) {
  const std::string payload = format_ == Format::json ? json_payload(message, fields) : text_payload(message, fields);
  backends_->logger.log(time, {}, spdlog_level(level), payload);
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
