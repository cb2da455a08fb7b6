// The shells' completions are made from the declared flags, so they cannot differ from them.
#include <map>
#include <set>

#include "cli/commands/list.hpp"
#include "cli/dispatch.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"

namespace sandmoat::cli {
namespace {

// What may follow each start of a command line: the rest of a command's name, or its flags.
std::map<std::string, std::set<std::string>> continuations() {
  std::map<std::string, std::set<std::string>> next;
  for (const CommandEntry& command : all_commands()) {
    const std::string name(command.name);
    const auto words = split(name, ' ');
    next[""].insert(words.front());
    if (words.size() > 1) next[words.front()].insert(words.back());
    next[name].insert("--help");
    for (const FlagHelp& flag : describe_flags(command)) {
      const std::string& spelling = flag.names.back();
      if (spelling.starts_with("--") && !spelling.starts_with("-- ")) next[name].insert(spelling);
    }
  }
  return next;
}

// zsh runs it too, through bashcompinit.
std::string bash_completion() {
  std::string cases;
  for (const auto& [start, words] : continuations()) {
    cases += "    '" + start + "') next='" + join({words.begin(), words.end()}, " ") + "' ;;\n";
  }
  return R"sh(_sandmoat() {
  local word=${COMP_WORDS[COMP_CWORD]} next= start= i
  COMPREPLY=()
  for ((i = 1; i < COMP_CWORD; i++)); do [[ ${COMP_WORDS[i]} != -- ]] || return 0; done
  for ((i = 0; i < COMP_CWORD && i < 3; i++)); do
    ((i == 0)) || start+=${start:+ }${COMP_WORDS[i]}
    case $start in
)sh" + cases +
         R"sh(    esac
  done
  [[ $next != -* || $word == -* ]] || return 0
  COMPREPLY=($(compgen -W "$next" -- "$word"))
}
complete -o default -F _sandmoat sandmoat
)sh";
}

std::string fish_completion() {
  std::string text;
  for (const auto& [start, words] : continuations()) {
    std::vector<std::string> conditions;
    for (const auto& word : split(start, ' ')) conditions.push_back("__fish_seen_subcommand_from " + word);
    text += "complete -c sandmoat -n '" + (start.empty() ? "__fish_use_subcommand" : join(conditions, "; and ")) + "'";
    for (const auto& word : words) text += word.starts_with("--") ? " -l " + word.substr(2) : "";
    text += (words.contains("--help") ? "" : " -f -a '" + join({words.begin(), words.end()}, " ") + "'") + "\n";
  }
  return text;
}

struct CompletionCommand : Command {
  std::string shell;

  void declare(Flags& flags) override { flags.argument("SHELL", shell, "bash, zsh or fish"); }

  [[nodiscard]] int execute() const override {
    if (shell == "bash") {
      print(bash_completion());
    } else if (shell == "zsh") {
      print("autoload -U +X bashcompinit && bashcompinit\n" + bash_completion());
    } else if (shell == "fish") {
      print(fish_completion());
    } else {
      throw Error(code::invalid, "the shell must be bash, zsh or fish, not " + quote(shell));
    }
    return 0;
  }
};

}  // namespace

CommandEntry completion_command() { return entry_for<CompletionCommand>("completion", "Print a shell's completions"); }

}  // namespace sandmoat::cli
