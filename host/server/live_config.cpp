#include "host/server/live_config.hpp"

#include "core/retention.hpp"
#include "host/config/changes.hpp"
#include "host/config/check.hpp"
#include "host/server/trial.hpp"

namespace sandmoat::host {
namespace {

const char* name_of(SecretState state) { return secret_state_names.at(static_cast<std::size_t>(state)); }

std::string sentence_about(const SecretNews& news) {
  const std::string key = "`" + news.key + "` ";
  switch (news.state) {
    case SecretState::current:
      return key + "has the present value of " + news.source;
    case SecretState::stale:
      return key + news.error + ". Its last good value stays in use" +
             (news.expires_at ? " until " + format_time(*news.expires_at) : "");
    case SecretState::expired:
      return key + news.error + ". Its last good value is no longer valid";
    case SecretState::unusable:
      return news.error;
    case SecretState::needs_restart:
      break;
  }
  return key + "has a new value in " + news.source + ", which needs a restart";
}

// A source cannot know that its value is of no use to the key that names it.
SecretNews in_view_of(const std::vector<SecretFault>& faults, SecretNews news) {
  const auto fault =
      std::ranges::find_if(faults, [&](const SecretFault& one) { return is_within_key(news.key, one.key); });
  if (fault == faults.end() || news.state == SecretState::expired) return news;
  return {news.key, news.source, SecretState::unusable, fault->text};
}

// The running plugins stay as they are, so only making the new ones shows whether the server could start with them.
void try_next_start(const Overrides& overrides, ReloadReport& outcome) {
  CheckedConfig next = check_config(overrides);
  outcome.rejected = std::move(next.errors);
  if (!next.config) return;
  PluginHost plugin_host(*next.config);
  outcome.warnings = try_plugins(*next.config, plugin_host, outcome.rejected).warnings;
}

}  // namespace

LiveConfig::LiveConfig(Config config, Role role, Engine& engine, Listener listener)
    : role_(role),
      engine_(engine),
      listener_(std::move(listener)),
      secrets_(config.secrets),
      current_(std::move(config)) {
  if (role == Role::server) {
    started_ = current_;
    started_.document = {};  // It would keep the secrets that a reload takes out.
  }
  if (listener_) listener_(current_);
  secrets_->sources().report_to(&engine.host());
  if (role != Role::server && secrets_->census().empty()) return;
  timers_.push_back(engine.workers().every(std::chrono::seconds(1), [this] {
    secrets_->check_files_and_expiry();
    follow_secrets();
  }));
  if (current_.secret_sources.empty()) return;
  timers_.push_back(engine.workers().every(std::chrono::milliseconds(250), [this] {
    secrets_->fetch_due(stopping_.get_token());
    follow_secrets();
  }));
}

LiveConfig::~LiveConfig() {
  stopping_.request_stop();
  timers_.clear();
  secrets_->sources().report_to(nullptr);
}

void LiveConfig::follow_secrets() {
  const std::scoped_lock lock(mutex_);
  take_secret_news();
  std::map<SecretState, std::int64_t> counts;
  for (const SecretNews& news : secrets_->census()) ++counts[in_view_of(faults_, news).state];
  for (std::size_t state = 0; state < secret_state_names.size(); ++state) {
    engine_.telemetry().set("secrets", {{"state", secret_state_names.at(state)}},
                            static_cast<double>(counts[static_cast<SecretState>(state)]));
  }
}

std::vector<std::string> LiveConfig::take_secret_news() {
  const std::vector<SecretNews> all = secrets_->take_news();
  if (all.empty()) return {};
  faults_ = take_current_secrets(current_, role_);
  engine_.take_secrets(current_.policy);
  if (listener_) listener_(current_);

  std::vector<std::string> renewed;
  for (const SecretNews& reported : all) {
    const SecretNews news = in_view_of(faults_, reported);
    const bool is_good = news.state == SecretState::current;
    if (is_good) renewed.push_back(news.key);
    engine_.telemetry().log(is_good ? LogLevel::info : LogLevel::warning, sentence_about(news));
    const SecretStateEntered event{engine_.id(),        news.key,   news.source,
                                   name_of(news.state), news.error, news.expires_at};
    engine_.journal().defer("", "", note_of(event));
  }
  return renewed;
}

ReloadReport LiveConfig::reload(const Overrides& overrides, const std::string& actor) {
  CheckedConfig checked = check_config(overrides, secrets_);
  ReloadReport outcome{.server = engine_.id(), .rejected = std::move(checked.errors)};
  if (checked.config && outcome.rejected.empty() && !needing_restart(started_, *checked.config).empty()) {
    try_next_start(overrides, outcome);
  }
  if (checked.config && outcome.rejected.empty()) {
    Config& fresh = *checked.config;
    const std::scoped_lock lock(mutex_);
    const auto failure = core::error_from([&] {
      outcome.applied = take_secret_news();
      // These two are read again below, and until then say which earlier values must stay masked.
      fresh.policy.credentials = current_.policy.credentials;
      fresh.policy.upstreams = current_.policy.upstreams;
      auto faults = take_current_secrets(fresh, role_);  // One may have changed since it was read.
      engine_.reload(fresh);
      listener_(fresh);
      faults_ = std::move(faults);
    });
    if (failure) {
      outcome = {.server = engine_.id(), .rejected = {failure->what()}};
    } else {
      outcome.needs_restart = needing_restart(started_, fresh);
      std::ranges::move(taken_up(current_, fresh), std::back_inserter(outcome.applied));
      std::erase_if(outcome.applied,
                    [&](const std::string& key) { return std::ranges::count(outcome.needs_restart, key) > 0; });
      std::ranges::move(warnings_about(fresh), std::back_inserter(outcome.warnings));
      current_ = std::move(fresh);
      for (const SecretNews& news : secrets_->census()) {
        if (news.state == SecretState::stale) outcome.warnings.push_back(sentence_about(news));
      }
    }
  }
  report(outcome, actor);
  return outcome;
}

void LiveConfig::report(const ReloadReport& outcome, const std::string& actor) {
  Telemetry& telemetry = engine_.telemetry();
  const bool is_rejected = !outcome.rejected.empty();
  for (const std::string& error : outcome.rejected) {
    telemetry.log(LogLevel::error, "the old configuration stays in force: " + error);
  }
  if (!outcome.needs_restart.empty()) {
    telemetry.log(LogLevel::warning, "the changes to `" + join(outcome.needs_restart, "`, `") + "` need a restart");
  }
  const char* result = outcome.needs_restart.empty() ? "applied" : "needs_restart";
  telemetry.count("config_reloads", {{"result", is_rejected ? "rejected" : result}});
  // The store is written last, so that a reload can withdraw a key even while the store is failing.
  const auto failure = core::error_from([&] {
    if (!is_rejected) core::settle_retention(engine_.store(), *engine_.policy());
    engine_.journal().append(
        "", "", is_rejected ? note_of(ConfigRejected{outcome}, actor) : note_of(ConfigReloaded{outcome}, actor));
  });
  if (!failure) return;
  const std::string subject = is_rejected ? "the rejection is" : "the new configuration is in force,";
  telemetry.log(LogLevel::error, subject + " unrecorded: " + failure->what());
}

}  // namespace sandmoat::host
