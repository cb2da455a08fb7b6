#include "cli/dispatch.hpp"

#include <iostream>

#include "cli/commands/list.hpp"
#include "cli/text.hpp"

namespace sandmoat::cli {
namespace {

void print_overview() {
  std::cout << "sandmoat runs untrusted code in throwaway sandboxes.\n\nUsage: sandmoat COMMAND [OPTIONS]\n\n";
  for (const CommandEntry& command : all_commands()) {
    std::cout << "  " << command.name << std::string(16 - command.name.size(), ' ') << command.summary << '\n';
  }
  std::cout << "\nTry `sandmoat run -- python3 -c 'print(6 * 7)'`, or `sandmoat COMMAND --help`.\n";
}

// Takes the command's name out of `arguments`. Flags with a value, such as --config, may stand before it.
CommandEntry take_command(std::vector<std::string>& arguments) {
  auto first = arguments.begin();
  while (first != arguments.end() && first->starts_with("--") && *first != "--") {
    const bool alone = first->find('=') != std::string::npos || *first == "--json" || first + 1 == arguments.end();
    first += alone ? 1 : 2;
  }
  if (first == arguments.end()) throw Error(code::invalid, "a command is missing; see `sandmoat --help`");
  const std::string two = first + 1 == arguments.end() ? *first : *first + " " + *(first + 1);
  std::vector<std::string_view> names;
  for (const CommandEntry& command : all_commands()) {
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

}  // namespace

int dispatch(std::vector<std::string> arguments) {
  const std::string first = arguments.empty() ? "" : arguments.front();
  if (first == "--version" || first == "version") {
    std::cout << "sandmoat " SANDMOAT_VERSION "\n";
    return 0;
  }
  if (first == "help" && arguments.size() > 1) {
    arguments.erase(arguments.begin());
    arguments.emplace_back("--help");
  } else if (first == "--help" || first == "-h" || first == "help") {
    print_overview();
    return 0;
  }

  const CommandEntry entry = take_command(arguments);
  const std::unique_ptr<Command> command = entry.make();
  Flags flags(entry.name, entry.summary);
  command->declare(flags);
  return flags.parse(std::move(arguments)) ? command->execute() : 0;
}

std::vector<FlagHelp> describe_flags(const CommandEntry& entry) {
  const std::unique_ptr<Command> command = entry.make();
  Flags flags(entry.name, entry.summary);
  command->declare(flags);
  return flags.describe();
}

}  // namespace sandmoat::cli
