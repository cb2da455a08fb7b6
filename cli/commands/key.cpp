#include "cli/client.hpp"
#include "cli/commands/list.hpp"
#include "cli/records.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"

namespace sandmoat::cli {
namespace {

void declare_key_project(Flags& flags, std::optional<std::string>& project) {
  flags.value("--project", project, "NAME", "The project. Default: default");
}

std::string keys_path(const std::optional<std::string>& project) {
  return project_path(project.value_or("default")) + "/keys";
}

struct KeyCreateCommand : Command {
  std::optional<std::string> name;
  std::string role;
  std::optional<std::string> expires;
  std::optional<std::string> project;
  bool json = false;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    flags.value("--name", name, "TEXT", "What it is for");
    flags.choice("--role", role, {"member", "viewer", "metrics"}, "ROLE",
                 "member, which is the default; viewer, which only reads; or metrics, which reads /metrics alone");
    flags.value("--expires", expires, "TIME", "An RFC 3339 time, or how long from now, such as 30d");
    declare_key_project(flags, project);
    declare_json(flags, json);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    Json request{{"name", name.value_or("")}};
    if (!role.empty()) request["role"] = role;
    if (expires) request[parse_duration(*expires) ? "expires_in" : "expires_at"] = *expires;
    const Json key = Client(connection, Reach::either).call("POST", keys_path(project), request);
    if (json) {
      print_json(key);
      return 0;
    }
    say("made " + plain(key.at("id")) + " for the project " + plain(key.at("project")) +
        ". It is shown only this once");
    print(plain(key.at("key")) + "\n");
    return 0;
  }
};

struct KeyListCommand : Command {
  std::optional<std::string> project;
  bool json = false;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    declare_key_project(flags, project);
    declare_json(flags, json);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    print_items(Client(connection, Reach::either).all_items(keys_path(project)), json,
                {"ID", "CREATED", "EXPIRES", "ROLE", "NAME"},
                columns({"id", "created_at", "expires_at", "role", "name"}));
    return 0;
  }
};

struct KeyRevokeCommand : Command {
  std::string id;
  std::optional<std::string> project;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    flags.argument("KEY", id, "The key's id");
    declare_key_project(flags, project);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    // The message does not repeat the argument, since people paste the secret key here by mistake.
    if (!is_dns_label(id)) throw Error(code::invalid, "that is not a key's id; `sandmoat key list` lists them");
    Client(connection, Reach::either).call("DELETE", keys_path(project) + "/" + id);
    return 0;
  }
};

}  // namespace

CommandEntry key_create_command() {
  return entry_for<KeyCreateCommand>("key create", "Make a key for a project, and print it");
}

CommandEntry key_list_command() { return entry_for<KeyListCommand>("key list", "List a project's keys"); }

CommandEntry key_revoke_command() { return entry_for<KeyRevokeCommand>("key revoke", "Revoke a key"); }

}  // namespace sandmoat::cli
