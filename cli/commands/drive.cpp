#include "cli/commands/list.hpp"
#include "cli/drive/transfers.hpp"
#include "cli/records.hpp"
#include "cli/signals.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"

namespace sandmoat::cli {
namespace {

void declare_drive_project(Flags& flags, DriveOptions& options) {
  flags.value("--project", options.project, "NAME", "The project. Default: the key's own, or else default");
}

Row drive_entry_row(const Json& item) {
  if (item.at("type") != "file") return {"", "", plain(item.at("name")) + "/"};
  return {format_size(item.at("size")), plain(item.at("modified")), plain(item.at("name"))};
}

struct DriveLsCommand : Command {
  std::optional<std::string> path;
  DriveOptions options;
  bool json = false;

  void declare(Flags& flags) override {
    flags.argument("PATH", path, "The folder");
    declare_drive_project(flags, options);
    declare_json(flags, json);
    options.connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    const ProjectDrive drive(options);
    const Json items = drive.client().all_items(drive.folder_route(drive_path(path.value_or(""))));
    print_items(items, json, {"SIZE", "MODIFIED", "NAME"}, drive_entry_row);
    return 0;
  }
};

struct DriveGetCommand : Command {
  std::vector<std::string> paths;
  DriveOptions options;

  void declare(Flags& flags) override {
    flags.arguments("FROM_TO", paths, 1, 2, "Its path; then a local one, or - for stdout");
    declare_drive_project(flags, options);
    options.connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    const std::string& from = paths.front();
    const std::string path = drive_path(from);
    const std::string to = paths.size() > 1 ? paths.back() : ".";
    if (to == "-") {
      if (path.empty()) throw Error(code::invalid, "only a file can go to stdout");
      download_to_stdout(ProjectDrive(options), path);
      return 0;
    }
    const Interruption interruption;
    const std::stop_token stop = interruption.token();
    return run_interruptible(interruption, [&] { download_tree(ProjectDrive(options, stop), from, to, stop); });
  }
};

struct DrivePutCommand : Command {
  std::vector<std::string> paths;
  SelectionOptions selection;
  DriveOptions options;

  void declare(Flags& flags) override {
    flags.arguments("FROM_TO", paths, 1, 2, "A local path, or - for stdin; then one on the drive");
    selection.declare(flags);
    declare_drive_project(flags, options);
    options.connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    const std::string& from = paths.front();
    const std::string to = paths.size() > 1 ? paths.back() : "";
    if (from == "-") {
      if (to.empty() || to.ends_with('/')) throw Error(code::invalid, "what comes from stdin needs a file's name");
      upload_stdin(ProjectDrive(options), drive_path(to));
      return 0;
    }
    const Interruption interruption;
    const std::stop_token stop = interruption.token();
    return run_interruptible(interruption,
                             [&] { upload_tree(ProjectDrive(options, stop), from, to, Selection(selection), stop); });
  }
};

struct DriveRmCommand : Command {
  std::optional<std::string> given_path;
  bool recursive = false;
  bool all = false;
  DriveOptions options;

  void declare(Flags& flags) override {
    flags.argument("PATH", given_path, "Its path");
    flags.toggle("-r,--recursive", recursive, "Also a folder that is not empty");
    flags.toggle("--all", all, "Empty the whole drive. It takes no PATH");
    declare_drive_project(flags, options);
    options.connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    if (all && given_path) throw Error(code::invalid, "--all empties the whole drive, and takes no path");
    // Refuse a path that leads to the root, since it may come from a shell variable that was not set.
    const std::string path = drive_path(given_path.value_or(""));
    if (path.empty() && !all) {
      throw Error(code::invalid, "name a file or a folder; only --all empties the whole drive");
    }
    const ProjectDrive drive(options);
    std::string target = drive.file_route(path);
    if (all) target = with_query(target, "all", "true");
    if (recursive) target = with_query(target, "recursive", "true");
    drive.client().call("DELETE", target);
    return 0;
  }
};

struct DriveSearchCommand : Command {
  std::vector<std::string> words;
  std::optional<std::string> under;
  std::optional<std::string> limit;
  DriveOptions options;
  bool json = false;

  void declare(Flags& flags) override {
    flags.arguments("WORDS", words, 1, 100, "All must occur. Double quotes make a phrase, and a last * a prefix");
    flags.value("--under", under, "PATH", "Only in this folder");
    flags.value("--limit", limit, "N", "How many at most. Default: 20");
    declare_drive_project(flags, options);
    declare_json(flags, json);
    options.connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    const ProjectDrive drive(options);
    const std::string folder = drive.folder_route(drive_path(under.value_or("")));
    const Json found = drive.client().call(
        "GET", with_query(with_query(folder, "search", join(words, " ")), "limit", limit.value_or("20")));
    if (json) {
      print_json(found);
      return 0;
    }
    for (const Json& item : found.at("items")) {
      const std::string snippet = plain(item.at("snippet"));
      print(printable(plain(item.at("path"))) + "\n" + (snippet.empty() ? "" : "    " + printable(snippet) + "\n"));
    }
    if (found.at("complete") != true) say("some files were searched only in part, or by their names alone");
    return 0;
  }
};

struct DriveUsageCommand : Command {
  DriveOptions options;
  bool json = false;

  void declare(Flags& flags) override {
    declare_drive_project(flags, options);
    declare_json(flags, json);
    options.connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    const ProjectDrive drive(options);
    const Json usage = drive.client().call("GET", drive.folder_route("") + "?limit=1").at("usage");
    if (json) {
      print_json(usage);
      return 0;
    }
    print(format_size(usage.at("bytes")) + " of " + format_size(usage.at("quota")) + ", in " +
          plain(usage.at("entries")) + " files and folders\n");
    return 0;
  }
};

}  // namespace

CommandEntry drive_ls_command() { return entry_for<DriveLsCommand>("drive ls", "List a folder of a project's drive"); }

CommandEntry drive_get_command() {
  return entry_for<DriveGetCommand>("drive get", "Copy a file or folder from the drive");
}

CommandEntry drive_put_command() {
  return entry_for<DrivePutCommand>("drive put", "Copy a file or folder to the drive");
}

CommandEntry drive_rm_command() {
  return entry_for<DriveRmCommand>("drive rm", "Remove a file or folder from the drive");
}

CommandEntry drive_search_command() {
  return entry_for<DriveSearchCommand>("drive search", "Search the drive by name and content");
}

CommandEntry drive_usage_command() { return entry_for<DriveUsageCommand>("drive usage", "Show how full the drive is"); }

}  // namespace sandmoat::cli
