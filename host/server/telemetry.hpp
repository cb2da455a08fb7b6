#pragma once

#include <memory>
#include <string>

#include <nlohmann/json_fwd.hpp>

#include <sandmoat/plugin.hpp>
#include <sandmoat/store.hpp>
#include <sandmoat/time.hpp>

namespace sandmoat::host {

/// Log lines on stderr, as text or JSON, and Prometheus metrics.
class Telemetry : public Interface {
 public:
  Telemetry(const std::string& level, const std::string& format);
  ~Telemetry() override;

  [[nodiscard]] bool logs(LogLevel level) const;
  void log(LogLevel level, std::string_view message);
  /// `fields` is an object, whose members become part of the line.
  void log(LogLevel level, std::string_view message, const nlohmann::ordered_json& fields);
  /// Logs a stored event as the API shows it. Only the level `debug` logs its arguments, prompts and other text.
  void log_event(const Event& event);

  void count(const std::string& name, const Labels& labels, double amount = 1);
  void set(const std::string& name, const Labels& labels, double value);
  void observe_seconds(const std::string& name, const Labels& labels, double seconds);
  [[nodiscard]] std::string metrics() const;

 private:
  struct Backends;
  enum class Format : std::uint8_t { text, json };

  void write(LogLevel level, Time time, std::string_view message, const nlohmann::ordered_json& fields);

  Format format_;
  std::unique_ptr<Backends> backends_;
};

}  // namespace sandmoat::host
