#pragma once

#include <set>

#include "connection.hpp"
#include "tool_calls.hpp"

namespace sandmoat::acp {

/// Passes what an agent says during one prompt to the host, and the host's verdicts back.
class Turn : public Client {
 public:
  Turn(const Options& options, const std::vector<std::string>& connectors, Connection& agent, TurnListener& listener)
      : options_(options), connectors_(connectors), agent_(agent), listener_(listener) {}

  void update(const Json& update) override;
  Json choose(const Json& permission_request) override;

  /// Reports what is still open as over. Returns the agent's last message.
  std::string finish();
  /// What the answer to the prompt means.
  TurnResult result_of(const Json& answer);

  /// Called before a question is declined because the turn is being interrupted.
  std::function<void()> on_interrupt;

 private:
  struct OpenCall {
    CallReport report;
    bool announced = false;
    std::string refusal;
  };

  OpenCall& merge(const std::string& id, const Json& update);
  void follow_call(const Json& update);
  void add_text(const Json& update);
  void end_message();

  const Options& options_;
  const std::vector<std::string>& connectors_;
  Connection& agent_;
  TurnListener& listener_;
  std::map<std::string, OpenCall> calls_;
  std::size_t held_ = 0;  // The size of their reports.
  std::set<std::string> finished_;
  std::string message_;
  std::string message_id_;
  std::string last_message_;
  bool has_failed_ = false;
  bool is_retrying_ = false;
  bool has_refused_ = false;
};

/// Hears an agent that goes on between turns, when nobody can be asked.
class BetweenTurns : public Client {
 public:
  void update(const Json& update) override;
  Json choose(const Json& permission_request) override;
  /// What it has done since the last call, for a notice. Empty for nothing.
  std::string take_news();

 private:
  std::size_t calls_ = 0;
  std::size_t questions_ = 0;
};

}  // namespace sandmoat::acp
