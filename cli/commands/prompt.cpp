#include "cli/approvals.hpp"
#include "cli/commands/list.hpp"
#include "cli/records.hpp"
#include "cli/run_report.hpp"
#include "cli/signals.hpp"
#include "cli/terminal.hpp"
#include "cli/turns.hpp"

namespace sandmoat::cli {
namespace {

struct PromptCommand : Command {
  std::string run;
  std::string text;
  bool detach = false;
  bool json = false;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    declare_run_id(flags, run);
    flags.argument("TEXT", text, "The prompt, or - to read it from stdin");
    flags.toggle("-d,--detach", detach, "Queue it, and print the turn's id");
    declare_json(flags, json);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    const Json request{{"text", read_prompt(text)}};
    const Interruption interruption;
    const Client client(connection, Reach::server);
    const Json record = client.call("GET", run_path(run));
    const Json& limits_before = record.at("usage").at("limits_reached");
    const Json turn = client.call("POST", run_path(run) + "/prompts", request);
    const std::string id = turn.at("id");
    if (detach) {
      print((json ? to_text(turn, 2) : id) + "\n");
      return 0;
    }
    const HostQuestions questions(client, record);
    const FollowedTurn followed =
        follow_turn(client, run, id, json ? TurnView::nothing : TurnView::work, interruption.token());
    if (json) print_json(followed.turn);
    std::ranges::for_each(limit_lines(client.call("GET", run_path(run)), limits_before), say);
    const int status = report_turn(followed);
    return status == 0 ? 0 : interruption.status().value_or(status);
  }
};

}  // namespace

CommandEntry prompt_command() {
  return entry_for<PromptCommand>("prompt", "Give a run's harness a prompt, and show its answer");
}

}  // namespace sandmoat::cli
