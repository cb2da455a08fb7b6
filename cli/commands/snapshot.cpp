#include <sandmoat/streams.hpp>

#include "cli/changes/result_file.hpp"
#include "cli/commands/list.hpp"
#include "cli/progress.hpp"
#include "cli/records.hpp"
#include "cli/saving.hpp"
#include "cli/signals.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"

namespace sandmoat::cli {
namespace {

void declare_snapshot_project(Flags& flags, std::optional<std::string>& project) {
  flags.value("--project", project, "NAME", "The project");
}

// One snapshot that exists.
struct SnapshotChoice {
  std::string snapshot;
  std::optional<std::string> project;

  void declare(Flags& flags) {
    flags.argument("SNAPSHOT", snapshot, "Its id, or a name, which stands for its newest snapshot");
    declare_snapshot_project(flags, project);
  }
  [[nodiscard]] Json find(const Client& client) const {
    if (!is_dns_label(snapshot))
      throw Error(code::invalid, quote(snapshot) + " is neither a snapshot's id nor its name");
    return client.call("GET", with_filter("/v1/snapshots/" + snapshot, "project", project));
  }
  // By its id, since the name may move between two tries of a call.
  [[nodiscard]] std::string path(const Client& client) const { return "/v1/snapshots/" + plain(find(client).at("id")); }
};

struct NewSnapshotOptions {
  std::optional<std::string> name;
  std::optional<std::string> expires;
  bool json = false;

  void declare(Flags& flags) {
    flags.value("--name", name, "NAME", "The name to move to it");
    flags.value("--expires", expires, "TIME", "Delete it after this long, such as 30d");
    declare_json(flags, json);
  }
  [[nodiscard]] int report(const Json& snapshot) const {
    print((json ? to_text(snapshot, 2) : plain(snapshot.at("id"))) + "\n");
    return report_skipped(snapshot) ? 0 : status_failed;
  }
};

struct SnapshotCreateCommand : Command {
  std::string run;
  NewSnapshotOptions options;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    declare_run_id(flags, run);
    options.declare(flags);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    Json request = Json::object();
    if (options.name) request["name"] = *options.name;
    if (options.expires) request["expires_in"] = *options.expires;
    const Json snapshot = [&] {
      const Progress progress("saving the snapshot");
      return Client(connection, Reach::server).call("POST", run_path(run) + "/snapshots", request);
    }();
    return options.report(snapshot);
  }
};

struct SnapshotListCommand : Command {
  std::optional<std::string> name;
  std::optional<std::string> project;
  bool json = false;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    flags.value("--name", name, "NAME", "Only those that have had this name");
    declare_snapshot_project(flags, project);
    declare_json(flags, json);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    const std::string target = with_filter(with_filter("/v1/snapshots", "name", name), "project", project);
    const RowOfItem plain_row = columns({"id", "name", "project", "template", "created_at", "expires_at"});
    const auto row = [&](const Json& snapshot) {
      Row cells = plain_row(snapshot);
      cells.insert(cells.begin() + 2, format_size(snapshot.at("size")));
      return cells;
    };
    print_items(Client(connection, Reach::either).all_items(target), json,
                {"ID", "NAME", "SIZE", "PROJECT", "TEMPLATE", "CREATED", "EXPIRES"}, row);
    return 0;
  }
};

struct SnapshotShowCommand : Command {
  SnapshotChoice choice;
  bool json = false;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    choice.declare(flags);
    declare_json(flags, json);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    Json snapshot = choice.find(Client(connection, Reach::either));
    if (json) {
      print_json(snapshot);
      return 0;
    }
    for (const char* name : {"size", "data_size"}) snapshot[name] = format_size(snapshot.at(name));
    std::vector<Row> rows;
    for (const auto& member : snapshot.items()) {
      if (!member.value().is_null() && member.key() != "skipped") rows.push_back({member.key(), plain(member.value())});
    }
    print_table(rows);
    report_skipped(snapshot);
    return 0;
  }
};

struct SnapshotDeleteCommand : Command {
  SnapshotChoice choice;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    choice.declare(flags);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    const Client client(connection, Reach::either);
    const Json snapshot = choice.find(client);
    client.call("DELETE", "/v1/snapshots/" + plain(snapshot.at("id")));
    if (snapshot.at("name") != choice.snapshot) return 0;
    const std::string earlier = with_query("/v1/snapshots?limit=1", "name", choice.snapshot);
    const Json page = client.call("GET", with_query(earlier, "project", snapshot.at("project")));
    for (const Json& one : page.at("items"))
      say(choice.snapshot + " now stands for the earlier " + plain(one.at("id")));
    return 0;
  }
};

struct SnapshotExportCommand : Command {
  SnapshotChoice choice;
  std::string file;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    choice.declare(flags);
    flags.argument("FILE", file, "The tar file to write, or - for stdout");
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    if (file == "-" && ::isatty(STDOUT_FILENO) != 0) throw Error(code::invalid, "a tar file is not for a terminal");
    ResultFile output(file == "-" ? "/dev/stdout" : file);
    const Interruption interruption;
    const Client client(connection, Reach::either);
    const HttpResponse tar =
        client.send({.method = "GET", .target = choice.path(client) + "/archive", .stop = interruption.token()});
    const Progress progress("exporting the snapshot");
    output.save(*tar.body, interruption.token());
    return 0;
  }
};

struct SnapshotImportCommand : Command {
  std::string file;
  NewSnapshotOptions options;
  std::optional<std::string> project;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    flags.argument("FILE", file, "A tar file that is not compressed, or - for stdin");
    options.declare(flags);
    declare_snapshot_project(flags, project);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    const Fd opened(file == "-" ? -1 : checked(::open(file.c_str(), O_RDONLY | O_CLOEXEC), file));
    FdReader tar(opened ? opened.get() : STDIN_FILENO, file);
    std::string target = with_filter(with_filter("/v1/snapshots", "name", options.name), "project", project);
    target = with_filter(target, "expires_in", options.expires);
    const Json snapshot = [&] {
      const Progress progress("importing the snapshot");
      const Client client(connection, Reach::either);
      return Json::parse(read_all(
          client.send({"POST", target, {{"content-type", "application/x-tar"}}, &tar}).body.get(), 1, "the answer"));
    }();
    return options.report(snapshot);
  }
};

}  // namespace

CommandEntry snapshot_create_command() {
  return entry_for<SnapshotCreateCommand>("snapshot create", "Save a living run's files, and print the snapshot's id");
}

CommandEntry snapshot_list_command() {
  return entry_for<SnapshotListCommand>("snapshot list", "List snapshots, newest first");
}

CommandEntry snapshot_show_command() {
  return entry_for<SnapshotShowCommand>("snapshot show", "Show a snapshot's record");
}

CommandEntry snapshot_delete_command() {
  return entry_for<SnapshotDeleteCommand>("snapshot delete", "Delete a snapshot");
}

CommandEntry snapshot_export_command() {
  return entry_for<SnapshotExportCommand>("snapshot export", "Write a snapshot to a tar file");
}

CommandEntry snapshot_import_command() {
  return entry_for<SnapshotImportCommand>("snapshot import", "Make a snapshot from a tar file, and print its id");
}

}  // namespace sandmoat::cli
