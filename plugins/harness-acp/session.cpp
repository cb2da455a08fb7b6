#include "session.hpp"

#include <sandmoat/model_apis.hpp>

namespace sandmoat::acp {
namespace {

using json::member;
using json::text_in;

constexpr int protocol_version = 1;
// For our own scripts in the sandbox.
constexpr std::chrono::seconds script_limit{30};
constexpr std::chrono::minutes start_limit{2};

std::string value_in(const Environment& env, const std::string& name) { return env.contains(name) ? env.at(name) : ""; }

Json prompt_for(const std::string& session, const std::string& text) {
  return {{"sessionId", session}, {"prompt", Json::array({{{"type", "text"}, {"text", text}}})}};
}

}  // namespace

Session::Session(Shared& shared, Guest& guest, const Preparation& preparation, const std::stop_token& stop)
    : shared_(shared),
      options_(shared.options),
      guest_(guest),
      launcher_(options_, guest),
      models_(preparation.models),
      pooled_env_(preparation.usual_env) {
  if (preparation.pooled) warm_up(stop);
}

Session::Session(Shared& shared, Guest& guest, const Json& saved)
    : shared_(shared),
      options_(shared.options),
      guest_(guest),
      launcher_(options_, guest),
      launch_{saved.at("model"), saved.at("model_url"), saved.at("path"), saved.at("connectors")},
      gateway_(saved.at("gateway")),
      obstacle_(saved.at("obstacle")) {
  launcher_.kill_all();  // The dead host's turn is recorded as interrupted, so the agent must not go on unseen.
}

std::string Session::saved_state() const {
  return json::write({{"model", launch_.model},
                      {"model_url", launch_.model_url},
                      {"path", launch_.path},
                      {"gateway", gateway_},
                      {"connectors", launch_.connectors},
                      {"obstacle", obstacle_}});
}

std::string Session::choose_model(const std::string& name, const Environment& env) {
  const auto model = std::ranges::find(models_, name, &ModelRoute::name);
  launch_ = {.path = value_in(env, "PATH")};
  if (model != models_.end()) launch_ = {model->model, model->url, launch_.path};
  if (!options_.api) return "";
  if (model == models_.end()) return no_model;
  if (model->api != options_.api) {
    return shared_.kind.name + " needs a model with `api = \"" + facts_of(*options_.api).name + "\"`, and `models." +
           name + "` has \"" + facts_of(model->api).name + "\"; name another with `--model`";
  }
  if (!model->model.empty()) return "";
  return shared_.kind.name + " needs the provider's name for the model, in `models." + name + ".model`";
}

// It guesses that the run will be the usual one, and opens that run's conversation.
void Session::warm_up(const std::stop_token& stop) {
  std::string obstacle = choose_model("default", pooled_env_);
  for (auto model = models_.begin(); !obstacle.empty() && model != models_.end(); ++model) {
    obstacle = choose_model(model->name, pooled_env_);
  }
  if (!obstacle.empty()) return;
  launcher_.write_files(launch_, pooled_env_, stop);
  start_agent(pooled_env_, stop);
  open_session("", stop);
}

void Session::check(const std::stop_token& stop) {
  if (!agent_) return;
  const Timeout timeout(shared_.kind.watchdog, check_limit, stop);
  try {
    agent_->call("_sandmoat/ping", Json::object(), timeout.token());
  } catch (const Refusal&) {  // NOLINT(bugprone-empty-catch): to say that it lacks that method is a sign of life.
  }
}

// Whether the agent from the pool would work as one that had been started with `env`.
bool Session::can_serve(const Environment& env) const {
  const auto is_as_pooled = [&](const auto& variable) {
    const auto found = pooled_env_.find(variable.first);
    if (found != pooled_env_.end()) return found->second == variable.second;
    // With a home of its own, its commands get further variables from `Launcher::write_files`.
    return variable.first == "SANDMOAT_RUN_KEY" || (options_.own_home && is_shell_name(variable.first));
  };
  return std::ranges::all_of(env, is_as_pooled);
}

void Session::bind(const Binding& binding) {
  const Launch pooled = launch_;
  obstacle_ = choose_model(binding.model, binding.env);
  gateway_ = value_in(binding.env, "SANDMOAT_GATEWAY");
  launch_.connectors = connector_names(binding.services);
  if (binding.restored || launch_ != pooled || !can_serve(binding.env)) end_agent();
  pooled_env_.clear();
  const Timeout timeout(shared_.kind.watchdog, script_limit, {});
  launcher_.write_files(launch_, binding.env, timeout.token());
}

void Session::start_agent(const Environment& env, const std::stop_token& stop) {
  agent_ = std::make_unique<Connection>(shared_.kind, guest_, launcher_.start(launch_, env), 0,
                                        std::min<Duration>(start_limit, options_.timeout));
  agent_->last_words = [this] {
    const Timeout timeout(shared_.kind.watchdog, script_limit, {});
    return launcher_.read_log(timeout.token());
  };
  const Json answer = agent_->call("initialize",
                                   {{"protocolVersion", protocol_version},
                                    {"clientCapabilities", Json::object()},
                                    {"clientInfo", {{"name", "sandmoat"}, {"version", SANDMOAT_VERSION}}}},
                                   stop);
  if (member(answer, "protocolVersion") != protocol_version) {
    throw shared_.kind.broken("does not speak version 1 of the Agent Client Protocol");
  }
  const Json& capabilities = member(answer, "agentCapabilities");
  can_load_ = member(capabilities, "loadSession") == true;
  if (!launch_.connectors.empty() && member(member(capabilities, "mcpCapabilities"), "http") != true) {
    throw shared_.kind.broken("takes no MCP server over HTTP, so it cannot be given the run's connectors");
  }
}

void Session::end_agent() {
  has_had_prompt_ = false;
  if (!agent_) return;
  try {
    guest_.forget(std::exchange(agent_, nullptr)->id());
  } catch (const Error& error) {
    if (error.code() != code::not_found && error.code() != code::run_ended) throw;
  }
}

bool Session::agent_lives() {
  try {
    return agent_ && guest_.inspect(agent_->id()).running;
  } catch (const Error& error) {
    if (error.code() != code::not_found) throw;
    return false;
  }
}

// A loaded conversation has forgotten its settings and its mode, so it gets the same as a new one.
void Session::open_session(const std::string& earlier, const std::stop_token& stop) {
  Json parameters{{"cwd", "/workspace"}, {"mcpServers", Json::array()}};
  for (const std::string& name : launch_.connectors) {
    parameters["mcpServers"].push_back(
        {{"type", "http"}, {"name", name}, {"url", gateway_ + "/connectors/" + name}, {"headers", Json::array()}});
  }
  if (!options_.session_meta.is_null()) parameters["_meta"] = options_.session_meta;
  if (earlier.empty()) {
    session_ = text_in(agent_->call("session/new", parameters, stop), "sessionId");
    if (session_.empty() || session_.size() > max_call_id) throw shared_.kind.broken("gave no usable `sessionId`");
  } else {
    parameters["sessionId"] = earlier;
    agent_->call("session/load", parameters, stop);
    session_ = earlier;
  }
  if (!options_.mode.empty())
    agent_->call("session/set_mode", {{"sessionId", session_}, {"modeId", options_.mode}}, stop);
  if (earlier.empty() && !options_.opening_prompt.empty()) {
    agent_->call("session/prompt", prompt_for(session_, options_.opening_prompt), stop);
  }
}

void Session::make_ready(TurnListener& listener, const std::stop_token& stop) {
  if (!agent_lives()) end_agent();
  if (has_had_prompt_) return;
  const Timeout timeout(shared_.kind.watchdog, 3 * start_limit, stop);
  const std::string earlier = launcher_.read_session(timeout.token());
  if (!earlier.empty()) end_agent();  // One from the pool has a new conversation open.
  if (!agent_) {
    start_agent({}, timeout.token());
    try {
      if (!earlier.empty() && !can_load_) throw Refusal(shared_.kind.name + " cannot load one");
      open_session(earlier, timeout.token());
    } catch (const Refusal& refusal) {
      if (earlier.empty()) throw;
      listener.notice(std::string("the earlier conversation is lost, so this is a new one: ") + refusal.what());
      open_session("", timeout.token());
    }
  }
  // An agent cannot load a conversation that has had no prompt, so its id is not saved any sooner.
  if (session_ != earlier) launcher_.write_session(session_, timeout.token());
  has_had_prompt_ = true;
}

TurnResult Session::run_turn(const std::string& prompt, TurnListener& listener, const std::stop_token& interrupt) {
  if (!obstacle_.empty()) return {.error = obstacle_};
  listening_.reset();
  try {
    if (const std::string news = between_turns_.take_news(); !news.empty()) listener.notice(news);
    make_ready(listener, interrupt);
    TurnResult result = converse(prompt, listener, interrupt);
    listen_between_turns();
    return result;
  } catch (const std::exception&) {
    end_agent();
    throw;
  }
}

TurnResult Session::converse(const std::string& prompt, TurnListener& listener, const std::stop_token& interrupt) {
  Turn turn(options_, launch_.connectors, *agent_, listener);
  bool cancelled = false;
  turn.on_interrupt = [&] {
    if (!std::exchange(cancelled, true)) agent_->notify("session/cancel", {{"sessionId", session_}});
  };
  agent_->set_timeout(options_.timeout);
  guest_.note_offspring(agent_->id());
  const std::int64_t request = agent_->request("session/prompt", prompt_for(session_, prompt));
  try {
    Json answer;
    bool answered = true;
    try {
      answer = agent_->await_result(request, turn, interrupt);
    } catch (const Refusal& refusal) {
      if (!interrupt.stop_requested()) return {.text = turn.finish(), .error = refusal.what()};
    } catch (const Error&) {
      if (!interrupt.stop_requested()) throw;
      answered = false;
    }
    if (!interrupt.stop_requested()) return turn.result_of(answer);
    if (!answered) await_cancellation(turn, request);
    // Some agents leave their command running.
    guest_.kill_new_offspring(agent_->id());
    return {.status = TurnResult::Status::interrupted, .text = turn.finish()};
  } catch (const Error&) {
    turn.finish();
    throw;
  }
}

void Session::await_cancellation(Turn& turn, std::int64_t request) {
  const Timeout timeout(shared_.kind.watchdog, interrupt_limit, {});
  agent_->set_timeout(interrupt_limit);
  try {
    turn.on_interrupt();
    agent_->await_result(request, turn, timeout.token());
  } catch (const Refusal&) {  // NOLINT(bugprone-empty-catch): some agents answer a cancelled prompt with an error.
  } catch (const Error& error) {
    if (error.code() == code::run_ended) throw;
    throw shared_.kind.broken("was ended, as it did not stop when it was interrupted");
  }
}

void Session::listen_between_turns() {
  agent_->set_timeout(std::chrono::days(365));
  listening_.emplace(shared_.listeners, [this](const std::stop_token& stop) {
    try {
      agent_->await_result(-1, between_turns_, stop);
    } catch (const std::exception&) {
      if (stop.stop_requested()) return;
    }
    try {
      end_agent();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the sandbox is gone, or the next turn finds out.
    }
  });
}

}  // namespace sandmoat::acp
