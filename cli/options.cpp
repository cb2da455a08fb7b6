#include "cli/options.hpp"

#include <iostream>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "host/input/text.hpp"

namespace sandmoat::host::cli {
namespace {

// One command's flags. They are declared only for the command that is called, which saves a run half a millisecond.
// An unset variable must not turn a command on the default server or state folder.
std::string refuse_empty(const std::string& text) { return text.empty() ? "it is empty" : ""; }

class Flags {
 public:
  Flags(CLI::App& app, Options& options) : app_(app), options_(options) {}

  void value(const std::string& name, const char* type, const char* help) {
    const auto keep = [&options = options_, name](const std::string& text) { options.values[name] = text; };
    app_.add_option_function<std::string>(name, keep, help)->type_name(type);
  }
  void list(const std::string& name, const char* type, const char* help) {
    many(name, options_.lists[name], type, help);
  }
  void flag(const char* name, bool Options::* member, const char* help) { app_.add_flag(name, options_.*member, help); }
  void run(bool required = true) {
    app_.add_option("RUN", options_.run, "The run's id")->required(required)->type_name("");
  }
  void project() { words("PROJECT", 1, 1, "The project's id"); }
  void in_project() { value("--project", "NAME", "The project. Default: default"); }
  void bounds() {
    list("--quota", "KEY=VALUE", "Such as runs=20 or memory=64GiB; an empty value clears it");
    list("--ceiling", "KEY=VALUE", "Such as templates=a,b or limits.memory=4GiB");
  }
  void words(const char* name, int least, int most, const char* help) {
    app_.add_option(name, options_.words, help)
        ->required(least > 0)
        ->expected(std::max(least, 1), most)
        ->allow_extra_args(most > std::max(least, 1))
        ->type_name("");
  }
  void json() { flag("--json", &Options::json, "Print JSON"); }

  void config_file() { setting("--config", &Overrides::config, "FILE", "The configuration file [SANDMOAT_CONFIG]"); }
  void config() {
    config_file();
    setting("--state-dir", &Overrides::state_dir, "DIR", "The state folder [SANDMOAT_STATE_DIR]");
  }
  void client() {
    config();
    app_.add_option("--server", options_.server, "A server, with its key in SANDMOAT_API_KEY [SANDMOAT_URL]")
        ->type_name("URL")
        ->check(refuse_empty);
  }
  void host() {
    many("--accept", options_.overrides.accept, "NAME", "Accept a weaker mode; `sandmoat doctor` names them");
    setting("--log-level", &Overrides::log_level, "LEVEL", "debug, info, warning or error")
        ->check(CLI::IsMember({"debug", "info", "warning", "error"}).description(""));
    setting("--log-format", &Overrides::log_format, "FORMAT", "text or json")
        ->check(CLI::IsMember({"text", "json"}).description(""));
  }
  void image() {
    setting("--image", &Overrides::image, "IMAGE",
            "A registry reference, or the ./path of an archive or a root folder");
  }
  void purpose(Purpose value) { options_.overrides.purpose = value; }
  void listen() {
    setting("--listen", &Overrides::listen, "HOST:PORT", "Default: 127.0.0.1:7800. Port 0 takes a free one");
  }

  void changeable() {
    value("--cpu", "CORES", "Such as 0.5 or 500m");
    value("--memory", "SIZE", "Such as 256MiB");
    value("--deadline", "TIME", "Counted from now, such as 30s or 1h30m");
    list("--allow", "HOST[:PORT]", "Grant a host, or with *.HOST all below it");
  }
  void env() { list("--env", "K=V", "Set a variable; K alone passes on this shell's value"); }
  void out() { value("--out", "DIR", "Receive what is in /workspace/out"); }
  void bundle() { value("--bundle", "FILE", "Receive the commits and branches made inside, as a git bundle"); }
  void selection() {
    list("--exclude", "GLOB", "Leave out the files and folders that match");
    list("--include", "GLOB", "Pass files that are left out by default, such as secrets");
  }
  void results() {
    out();
    bundle();
    value("--patch", "FILE", "Receive the changes to what --in gave, for `git apply`");
    value("--changes", "DIR", "Receive the files of --in that are new or changed");
  }
  void creation() {
    list("--in", "PATH[:DEST]", "Copy a file or folder into /workspace");
    selection();
    env();
    changeable();
    list("--credential", "NAME", "Grant a configured credential, and its hosts");
    value("--model", "NAME", "Grant a configured model");
    value("--max-tokens", "N", "The model's budget. Alone, it grants the model `default`");
    value("--drive", "read|write[:PREFIX]", "Grant the project's drive, or one folder of it");
    list("--connector", "NAME[:TOOL]", "Grant a configured MCP server, or one of its tools");
    flag("--search", &Options::search, "Grant web search");
    list("--service", "NAME", "Grant another service plugin");
    list("--tool", "NAME=allow|ask|deny", "The policy for one of the harness's tools, or with * for the rest");
    value("--disk", "SIZE", "For /workspace, /tmp and the home folder together");
    value("--pids", "N", "Processes and threads");
    value("--template", "NAME", "The template in the configuration");
    value("--project", "NAME", "The project");
    value("--task", "TEXT", "A label for the task");
    value("--agent", "TEXT", "A label for the agent");
    list("--label", "K=V", "A further label");
  }
  void streams() {
    flag("-t,--tty", &Options::tty, "Give the command a terminal");
    flag("-n,--no-stdin", &Options::no_stdin, "Do not read stdin");
  }
  void process() {
    env();
    value("--cwd", "DIR", "The working folder, from /workspace");
  }

 private:
  CLI::Option* setting(const char* name, std::string Overrides::* member, const char* type, const char* help) {
    return app_.add_option(name, options_.overrides.*member, help)->type_name(type)->check(refuse_empty);
  }
  void many(const std::string& name, std::vector<std::string>& into, const char* type, const char* help) {
    app_.add_option(name, into, help)->allow_extra_args(false)->type_name(type);
  }

  CLI::App& app_;
  Options& options_;
};

enum class Tail : std::uint8_t { none, optional, required };  // Whether a command follows `--`.

struct Subcommand {
  std::string_view name;
  const char* summary;
  Action action;
  void (*declare)(Flags&);
  Tail tail = Tail::none;
};

// clang-format off
constexpr std::array subcommands{
    Subcommand{"run", "Run one command in a new sandbox, then delete it", run_command,
               [](Flags& f) { f.creation(); f.image(); f.results(); f.streams(); f.client(); f.host(); f.purpose(Purpose::command); },
               Tail::required},
    Subcommand{"agent", "Have an agent do one task in a new sandbox, then delete it", agent_command,
               [](Flags& f) {
                 f.words("PROMPT", 0, 1, "The task, or - to read it from stdin");
                 f.flag("-i,--interactive", &Options::interactive, "Go on with each line of stdin as a further prompt");
                 f.value("--model-url", "URL", "A model server. --model is then that server's name for the model");
                 f.value("--model-api", "API", "That server's format: openai, the default, or anthropic");
                 f.creation(); f.image(); f.results(); f.json(); f.client(); f.host(); f.purpose(Purpose::agent);
               }},
    Subcommand{"mcp", "Serve an agent a sandbox's tools, as an MCP server on stdio", mcp_command,
               [](Flags& f) { f.creation(); f.image(); f.out(); f.bundle(); f.client(); f.host(); f.purpose(Purpose::command); }},
    Subcommand{"serve", "Run the host as a server", serve_command,
               [](Flags& f) { f.listen(); f.config(); f.host(); }},
    Subcommand{"create", "Make a run on a server, and print its id", create_command,
               [](Flags& f) { f.creation(); f.json(); f.client(); }},
    Subcommand{"exec", "Run a command in a living run", exec_command,
               [](Flags& f) {
                 f.run(); f.process(); f.streams();
                 f.value("--timeout", "TIME", "Kill the command after this long");
                 f.flag("-d,--detach", &Options::detach, "Leave it in the background, and print its id");
                 f.json(); f.client();
               }, Tail::required},
    Subcommand{"shell", "Open a terminal in a living run", shell_command,
               [](Flags& f) { f.run(); f.process(); f.client(); }, Tail::optional},
    Subcommand{"prompt", "Give a run's harness a prompt, and show its answer", prompt_command,
               [](Flags& f) {
                 f.run(); f.words("TEXT", 1, 1, "The prompt, or - to read it from stdin");
                 f.flag("-d,--detach", &Options::detach, "Queue it, and print the turn's id");
                 f.json(); f.client();
               }},
    Subcommand{"approve", "Answer a tool call that waits for approval, or list those that do", approve_command,
               [](Flags& f) {
                 f.run(); f.words("APPROVAL", 0, 1, "The approval's id");
                 f.flag("--deny", &Options::deny, "Refuse the call");
                 f.value("--message", "TEXT", "Why. With --deny, the model is told");
                 f.json(); f.client();
               }},
    Subcommand{"cp", "Copy a file or folder into or out of a living run", cp_command,
               [](Flags& f) { f.words("FROM_TO", 2, 2, "Two paths; the one in the run is RUN:PATH, from /workspace"); f.selection(); f.client(); }},
    Subcommand{"forward", "Make a port of a living run reachable on 127.0.0.1", forward_command,
               [](Flags& f) {
                 f.run(); f.words("PORT", 1, 1, "The port inside, or LOCAL:PORT. A LOCAL of 0 takes a free one");
                 f.json(); f.client();
               }},
    Subcommand{"update", "Change a living run's limits or allow-list", update_command,
               [](Flags& f) { f.run(); f.changeable(); f.json(); f.client(); }},
    Subcommand{"end", "End a run", end_command,
               [](Flags& f) { f.run(); f.out(); f.json(); f.client(); }},
    Subcommand{"ls", "List runs, newest first", ls_command,
               [](Flags& f) {
                 f.list("--state", "STATE", "Only runs in one of these states");
                 f.list("--label", "K=V", "Only runs with all of these labels");
                 f.value("--project", "NAME", "Only this project's runs");
                 f.value("--limit", "N", "How many at most. Default: 100");
                 f.json(); f.client();
               }},
    Subcommand{"show", "Show a run", show_command,
               [](Flags& f) { f.run(); f.json(); f.client(); }},
    Subcommand{"events", "Show a run's events, or the audit trail of all", events_command,
               [](Flags& f) {
                 f.run(false); f.list("--type", "TYPE", "Only events of these types");
                 f.value("--project", "NAME", "Without a run: only this project's");
                 f.value("--host", "HOST", "Without a run: only those about this outside host");
                 f.value("--since", "TIME", "Without a run: from this RFC 3339 time, or this long ago");
                 f.value("--until", "TIME", "Without a run: before this RFC 3339 time, or this long ago");
                 f.flag("-f,--follow", &Options::follow, "Go on as events come");
                 f.json(); f.client();
               }},
    Subcommand{"project create", "Make a project", project_create_command,
               [](Flags& f) { f.project(); f.bounds(); f.json(); f.client(); }},
    Subcommand{"project update", "Change a project's quota or ceiling", project_update_command,
               [](Flags& f) { f.project(); f.bounds(); f.json(); f.client(); }},
    Subcommand{"project show", "Show a project", project_show_command,
               [](Flags& f) { f.project(); f.json(); f.client(); }},
    Subcommand{"project list", "List projects", project_list_command,
               [](Flags& f) { f.json(); f.client(); }},
    Subcommand{"project delete", "Delete a project and its keys", project_delete_command,
               [](Flags& f) { f.project(); f.client(); }},
    Subcommand{"key create", "Make a key for a project, and print it", key_create_command,
               [](Flags& f) {
                 f.value("--name", "TEXT", "What it is for");
                 f.value("--expires", "TIME", "An RFC 3339 time, or how long from now, such as 30d");
                 f.in_project(); f.json(); f.client();
               }},
    Subcommand{"key list", "List a project's keys", key_list_command,
               [](Flags& f) { f.in_project(); f.json(); f.client(); }},
    Subcommand{"key revoke", "Revoke a key", key_revoke_command,
               [](Flags& f) { f.words("KEY", 1, 1, "The key's id"); f.in_project(); f.client(); }},
    Subcommand{"pool list", "Show a server's warm pools", pool_list_command,
               [](Flags& f) { f.json(); f.client(); }},
    Subcommand{"drive ls", "List a folder of a project's drive", drive_ls_command,
               [](Flags& f) { f.words("PATH", 0, 1, "The folder"); f.in_project(); f.json(); f.client(); }},
    Subcommand{"drive get", "Copy a file or folder from the drive", drive_get_command,
               [](Flags& f) { f.words("FROM_TO", 1, 2, "Its path; then a local one, or - for stdout"); f.in_project(); f.client(); }},
    Subcommand{"drive put", "Copy a file or folder to the drive", drive_put_command,
               [](Flags& f) { f.words("FROM_TO", 1, 2, "A local path, or - for stdin; then one on the drive"); f.selection(); f.in_project(); f.client(); }},
    Subcommand{"drive rm", "Remove a file or folder from the drive", drive_rm_command,
               [](Flags& f) {
                 f.words("PATH", 0, 1, "Its path");
                 f.flag("-r,--recursive", &Options::recursive, "Also a folder that is not empty");
                 f.flag("--all", &Options::all, "Empty the whole drive. It takes no PATH");
                 f.in_project(); f.client();
               }},
    Subcommand{"drive search", "Search the drive by name and content", drive_search_command,
               [](Flags& f) {
                 f.words("WORDS", 1, 100, "All must occur. Double quotes make a phrase, and a last * a prefix");
                 f.value("--under", "PATH", "Only in this folder");
                 f.value("--limit", "N", "How many at most. Default: 20");
                 f.in_project(); f.json(); f.client();
               }},
    Subcommand{"drive usage", "Show how full the drive is", drive_usage_command,
               [](Flags& f) { f.in_project(); f.json(); f.client(); }},
    Subcommand{"plugins list", "List the bundled and the configured plugins", plugins_list_command,
               [](Flags& f) { f.json(); f.config(); }},
    Subcommand{"plugins new", "Write a small working plugin into ./NAME", plugins_new_command,
               [](Flags& f) { f.words("KIND_NAME", 2, 2, "Its kind: runtime, store, egress, harness or service. Then its name"); }},
    Subcommand{"plugins check", "Check that a plugin keeps the promises of its kind", plugins_check_command,
               [](Flags& f) {
                 f.words("LIBRARY", 1, 1, "Its path, or a bundled plugin's name");
                 f.json(); f.config_file(); f.host();
               }},
    Subcommand{"config check", "Check the configuration, and start nothing", config_check_command,
               [](Flags& f) { f.json(); f.config(); }},
    Subcommand{"doctor", "Check that this machine can give a sandbox its boundaries", doctor_command,
               [](Flags& f) { f.json(); f.config(); f.host(); }},
    Subcommand{"setup", "Do this machine's one-time set-up through sudo, and say what was done", setup_command,
               [](Flags& f) {
                 f.flag("--dry-run", &Options::dry_run, "Only say what would be done");
                 f.flag("-q,--quiet", &Options::quiet, "Say nothing if there is nothing to do");
               }},
    Subcommand{"completion", "Print a shell's completions", completion_command,
               [](Flags& f) { f.words("SHELL", 1, 1, "bash, zsh or fish"); }},
    Subcommand{"manual", "Print the manual page, for `man -l -`", manual_command, [](Flags& /*f*/) {}},
};
// clang-format on

void print_overview() {
  std::cout << "sandmoat runs untrusted code in throwaway sandboxes.\n\nUsage: sandmoat COMMAND [OPTIONS]\n\n";
  for (const Subcommand& command : subcommands) {
    std::cout << "  " << command.name << std::string(16 - command.name.size(), ' ') << command.summary << '\n';
  }
  std::cout << "\nTry `sandmoat run -- python3 -c 'print(6 * 7)'`, or `sandmoat COMMAND --help`.\n";
}

// Takes the command's name out of `arguments`. Flags with a value, such as --config, may stand before it.
const Subcommand& take_subcommand(std::vector<std::string>& arguments) {
  auto first = arguments.begin();
  while (first != arguments.end() && first->starts_with("--") && *first != "--") {
    const bool alone = first->find('=') != std::string::npos || *first == "--json" || first + 1 == arguments.end();
    first += alone ? 1 : 2;
  }
  if (first == arguments.end()) throw Error(code::invalid, "a command is missing; see `sandmoat --help`");
  const std::string two = first + 1 == arguments.end() ? *first : *first + " " + *(first + 1);
  std::vector<std::string_view> names;
  for (const Subcommand& command : subcommands) {
    if (command.name == *first || command.name == two) {
      arguments.erase(first, first + (command.name == *first ? 1 : 2));
      return command;
    }
    names.push_back(command.name);
  }
  std::vector<std::string> group;
  for (const auto name : names) {
    if (name.starts_with(*first + " ")) group.push_back("`" + std::string(name) + "`");
  }
  if (!group.empty()) throw Error(code::invalid, quote(two) + " is not a command; try " + join(group, ", "));
  throw Error(code::invalid,
              quote(*first) + " is not a command" + suggestion(*first, names, "; see `sandmoat --help`"));
}

// Of too few words, CLI11 gives only a name or a count.
std::string explain(const CLI::App& app, const std::string& message) {
  for (const CLI::Option* option : app.get_options()) {
    const std::string name = option->get_name();
    if (option->get_positional() && (message == name + " is required" || message.starts_with(name + ": At least"))) {
      return "an argument is missing. " + option->get_description();
    }
  }
  return message;
}

std::string explain_extra(const CLI::App& app, const std::string& extra, Tail tail) {
  if (!extra.starts_with('-')) {
    return quote(extra) + " is one argument too many" + (tail == Tail::none ? "" : "; put the command after `--`");
  }
  std::vector<std::string> flags;
  for (const CLI::Option* option : app.get_options()) {
    for (const auto& name : option->get_lnames()) flags.push_back("--" + name);
  }
  const std::vector<std::string_view> names(flags.begin(), flags.end());
  const std::string flag = extra.substr(0, extra.find('='));
  return quote(flag) + " is not a flag of `" + app.get_name() + "`" + suggestion(flag, names, "; see its `--help`");
}

}  // namespace

std::vector<CommandHelp> describe_commands() {
  std::vector<CommandHelp> all;
  for (const Subcommand& command : subcommands) {
    Options unused;
    CLI::App app;
    app.set_help_flag();
    Flags flags(app, unused);
    command.declare(flags);
    CommandHelp& help = all.emplace_back(CommandHelp{std::string(command.name), command.summary});
    for (const CLI::Option* option : app.get_options()) {
      help.flags.push_back(
          {split(option->get_name(true, true), ','), option->get_type_name(), option->get_description()});
    }
    if (command.tail != Tail::none) help.flags.push_back({{"-- COMMAND..."}, "", "The command and its arguments"});
  }
  return all;
}

Options parse_arguments(std::vector<std::string> arguments) {
  const std::string first = arguments.empty() ? "" : arguments.front();
  if (first == "--version" || first == "version") {
    std::cout << "sandmoat " SANDMOAT_VERSION "\n";
    return {};
  }
  if (first == "help" && arguments.size() > 1) {
    arguments.erase(arguments.begin());
    arguments.emplace_back("--help");
  } else if (first == "--help" || first == "-h" || first == "help") {
    print_overview();
    return {};
  }

  const Subcommand& command = take_subcommand(arguments);
  Options options{.action = command.action};
  if (const auto dashes = std::ranges::find(arguments, "--"); command.tail != Tail::none && dashes != arguments.end()) {
    options.command.assign(dashes + 1, arguments.end());
    arguments.erase(dashes, arguments.end());
  }
  CLI::App app(command.summary, "sandmoat " + std::string(command.name));
  app.allow_extras();
  if (command.tail != Tail::none) app.footer("The command and its arguments follow `--`.");
  Flags flags(app, options);
  command.declare(flags);
  std::ranges::reverse(arguments);
  try {
    app.parse(arguments);
  } catch (const CLI::CallForHelp&) {
    std::cout << app.help();
    return {};
  } catch (const CLI::ParseError& error) {
    throw Error(code::invalid, explain(app, error.what()) + "; see `" + app.get_name() + " --help`");
  }
  for (const auto& extra : app.remaining()) {
    if (extra != "--") throw Error(code::invalid, explain_extra(app, extra, command.tail));
  }
  options.overrides.may_use_drive = options.overrides.purpose == Purpose::any || options.value("--drive");
  if (command.tail == Tail::required && options.command.empty()) {
    throw Error(code::invalid, "the command to run is missing; put it after `--`");
  }
  return options;
}

}  // namespace sandmoat::host::cli
