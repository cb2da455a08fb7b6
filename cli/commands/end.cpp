#include "cli/commands/list.hpp"
#include "cli/copy.hpp"
#include "cli/records.hpp"
#include "cli/saving.hpp"
#include "cli/terminal.hpp"

namespace sandmoat::cli {
namespace {

struct EndCommand : Command {
  std::optional<std::string> run;
  std::vector<std::string> labels;
  std::optional<std::string> project;
  ResultOptions results;
  std::optional<std::string> save;
  bool json = false;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    flags.argument("RUN", run, "The run's id");
    flags.repeated("--label", labels, "K=V", "In place of RUN: end every living run with all of these labels");
    flags.value("--project", project, "NAME", "With --label: only this project's runs");
    results.declare_out(flags);
    flags.value("--save", save, "NAME", "Save /workspace and the home folder under this name; '' saves nothing");
    declare_json(flags, json);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    if (run.has_value() != labels.empty())
      throw Error(code::invalid, "name either one RUN, or many with `--label K=V`");
    if (run && project) throw Error(code::invalid, "`--project` goes with `--label`");
    if (!run && (results.out || save))
      throw Error(code::invalid, "`--out` and `--save` are for one run, not for `--label`");
    return run ? end_one(*run) : end_labelled();
  }

  [[nodiscard]] int end_one(const std::string& id) const {
    const Fd output = open_output(results.out);
    const Client client(connection, Reach::server);
    // If this fails the run lives on, so that nothing is lost.
    if (output) copy_artifacts(client, id, output, {});
    const Json ended = client.call("DELETE", with_filter(run_path(id), "save", save));
    const bool saved = await_save(client, ended);
    if (json) print_json(ended.value("save", Json()).is_null() ? ended : client.call("GET", run_path(id)));
    return saved ? 0 : status_failed;
  }

  // All are ended before any snapshot is waited for, and one that fails does not keep the others alive.
  [[nodiscard]] int end_labelled() const {
    const Client client(connection, Reach::server);
    const std::vector<std::string> living{"bound", "on_demand", "identity_live", "ready", "running", "idle"};
    const std::string target = with_filters(with_filters("/v1/runs", "state", living), "label", labels);
    Json ended = Json::array();
    bool whole = true;
    for (const Json& found : client.all_items(with_filter(target, "project", project))) {
      try {
        ended.push_back(client.call("DELETE", run_path(found.at("id"))));
        if (!json) print(plain(found.at("id")) + "\n");
      } catch (const Error& error) {
        say("cannot end " + plain(found.at("id")) + ": " + error.what());
        whole = false;
      }
    }
    for (const Json& one : ended) whole = await_save(client, one) && whole;
    if (json) print_json({{"items", ended}, {"next", nullptr}});
    if (ended.empty() && whole) say("no living run has those labels");
    return whole ? 0 : status_failed;
  }
};

}  // namespace

CommandEntry end_command() { return entry_for<EndCommand>("end", "End a run"); }

}  // namespace sandmoat::cli
