#include "guest/commands/commands.hpp"

#include <algorithm>

#include <sandmoat/guest_commands.hpp>
#include <sandmoat/runtime.hpp>

#include "protocol/wire/printable.hpp"

namespace sandmoat::guest::commands {
namespace {

struct Command {
  std::string name;
  std::string usage;  // Each `[--flag]` or `[--flag VALUE]` in it is one that the command takes.
  std::size_t least;
  std::size_t most;
  void (*action)(const Arguments&);
  const char* summary;
};

constexpr std::size_t any = SIZE_MAX;

const std::vector<Command>& all() {
  const std::string cli = "sandmoat-cli ";
  const std::string waiting = " [--until TEXT] [--wait SECONDS]";
  // clang-format off
  static const std::vector<Command> commands{
      {cli + "whoami", "[--json]", 0, 0, whoami, "This run, its project and its deadline"},
      {cli + "grants", "[--json]", 0, 0, grants, "The hosts, models and services that it may reach"},
      {cli + "budget", "[--json]", 0, 0, budget, "What is left of its time, tokens and drive"},
      {cli + "drive ls", "[FOLDER] [--json]", 0, 1, drive_ls, "List a folder of the project's drive"},
      {cli + "drive get", "PATH [FILE|-]", 1, 2, drive_get, "Copy a file from the drive. For folders, use rclone with drive:"},
      {cli + "drive put", "FILE|- [PATH]", 1, 2, drive_put, "Copy a file to the drive"},
      {cli + "drive rm", "[PATH] [--recursive] [--all]", 0, 1, drive_rm, "Remove a file or folder, or with --all the whole drive"},
      {cli + "drive search", "WORD... [--under FOLDER] [--limit N] [--json]", 1, any, drive_search,
       "Search names and contents. Double quotes make a phrase, and a last * a prefix"},
      {cli + "connectors list", "[--json]", 0, 0, connectors_list, "The MCP servers that it was granted"},
      {cli + "connectors tools", "NAME [--json]", 1, 1, connectors_tools, "Their tools, with what each takes"},
      {cli + "connectors call", "NAME TOOL [JSON|-] [--json]", 2, 3, connectors_call, "Call a tool"},
      {cli + "terminal open", "NAME [COMMAND...]" + waiting, 1, any, terminal_open,
       "Start a shell or a command on a terminal that lasts, and show its screen"},
      {cli + "terminal type", "NAME [TEXT] [--no-enter] [--key KEY]" + waiting, 1, 2, terminal_type,
       "Type a line, or keys such as C-c, Escape and Up, and show the screen"},
      {cli + "terminal read", "NAME" + waiting, 1, 1, terminal_read, "Show the screen, and what has scrolled off it"},
      {cli + "terminal close", "NAME", 1, 1, terminal_close, "End it"},
      {cli + "terminal list", "", 0, 0, terminal_list, "The open ones"},
      {"sandmoat-web-search", "WORD... [--limit N] [--json]", 1, any, web_search, "Search the web"},
  };
  // clang-format on
  return commands;
}

std::string help_for(const std::string& start) {
  std::string text;
  for (const Command& command : all()) {
    if (command.name.starts_with(start)) text += command.name + " " + command.usage + "\n    " + command.summary + "\n";
  }
  return text;
}

Arguments parse(const Command& command, std::span<const std::string> words) {
  const auto wrong = [&](const std::string& problem) {
    return Error(code::invalid, problem + "\nusage: " + command.name + " " + command.usage);
  };
  Arguments arguments;
  for (bool plain = false; !words.empty(); words = words.subspan(1)) {
    const bool recursive = !plain && words.front() == "-r" && command.action == drive_rm;
    const std::string word = recursive ? "--recursive" : words.front();
    const std::string flag = word.substr(0, word.find('='));
    if (plain || !word.starts_with("--")) {
      arguments.words.push_back(word);
    } else if (word == "--") {
      plain = true;
    } else if (command.usage.find("[" + word + "]") != std::string::npos) {
      arguments.flags.emplace(word, "");
    } else if (command.usage.find("[" + flag + " ") == std::string::npos) {
      throw wrong("there is no flag " + flag + "; if it is not meant as one, put -- before it");
    } else if (flag != word) {
      arguments.flags.emplace(flag, word.substr(flag.size() + 1));
    } else if (words = words.subspan(1); !words.empty()) {
      arguments.flags.emplace(flag, words.front());
    } else {
      throw wrong(flag + " needs a value");
    }
  }
  if (arguments.words.size() < command.least) throw wrong("an argument is missing");
  if (arguments.words.size() > command.most) throw wrong("there are too many arguments");
  return arguments;
}

void dispatch(const std::string& program, std::span<const std::string> words) {
  const auto asks_for_help = [&] { return !words.empty() && (words[0] == "--help" || words[0] == "-h"); };
  for (std::string name = program;; name += " " + words.front(), words = words.subspan(1)) {
    if (asks_for_help() || (name == "sandmoat-cli" && (words.empty() || words[0] == "help")))
      return print(help_for(name));
    const auto command = std::ranges::find(all(), name, &Command::name);
    if (command != all().end()) return command->action(parse(*command, words));
    if (words.empty() || help_for(name + " " + words.front()).empty()) {
      throw Error(code::invalid, "that is no command. There are:\n" + help_for(name));
    }
  }
}

}  // namespace

std::string Arguments::text(std::size_t first) const {
  std::string joined;
  for (std::size_t i = first; i < words.size(); ++i) joined.append(i == first ? "" : " ").append(words[i]);
  return joined;
}

void write_out(std::string_view bytes) {
  if (const int failure = write_all(STDOUT_FILENO, bytes); failure != 0) throw file_error("stdout", failure);
}

void print(std::string_view text) { write_out(wire::printable(text, true)); }

std::string tame(std::string text, bool lines) {
  const auto is_control = [&](unsigned char c) {
    return (c < ' ' || c == 0x7f) && !(lines && (c == '\n' || c == '\t'));
  };
  std::ranges::replace_if(text, is_control, ' ');
  return text;
}

std::optional<int> run(const std::vector<std::string>& words) {
  const std::string program = words.empty() ? "" : words[0].substr(words[0].rfind('/') + 1);
  if (std::ranges::find(guest_commands, program) == guest_commands.end()) return std::nullopt;
  try {
    if (program == "agent-browser") become_browser(words);
    if (program == "rclone") become_rclone(words);
    dispatch(program, std::span(words).subspan(1));
    return 0;
  } catch (const std::exception& error) {
    write_all(STDERR_FILENO, program + ": " + wire::printable(error.what(), true) + "\n");
    return 1;
  }
}

}  // namespace sandmoat::guest::commands
