// The manual page and the shell completions, which are made from the flags so that they cannot differ from them.
#include <set>

#include "cli/options.hpp"
#include "cli/terminal.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host::cli {
namespace {

std::string roff(std::string_view text) {
  std::string escaped = "\\&";
  for (const char c : text) escaped += c == '-' ? "\\-" : c == '\\' ? "\\e" : c == '`' ? "\\(aq" : std::string{c};
  return escaped;
}

// What may follow each start of a command line: the rest of a command's name, or its flags.
std::map<std::string, std::set<std::string>> continuations() {
  std::map<std::string, std::set<std::string>> next;
  for (const CommandHelp& command : describe_commands()) {
    const auto words = split(command.name, ' ');
    next[""].insert(words.front());
    if (words.size() > 1) next[words.front()].insert(words.back());
    next[command.name].insert("--help");
    for (const FlagHelp& flag : command.flags) {
      if (flag.names.back().starts_with("--") && !flag.names.back().starts_with("-- "))
        next[command.name].insert(flag.names.back());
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

}  // namespace

int completion_command(const Options& options) {
  const std::string& shell = options.words.at(0);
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

int manual_command(const Options& /*options*/) {
  std::string page = ".TH SANDMOAT 1 \"\" \"sandmoat " SANDMOAT_VERSION R"("
.SH NAME
sandmoat \- run untrusted code in throwaway sandboxes
.SH SYNOPSIS
.B sandmoat
.I COMMAND
.RI [ OPTIONS ]
.SH COMMANDS
)";
  for (const CommandHelp& command : describe_commands()) {
    page += ".SS " + command.name + "\n" + roff(command.summary) + ".\n";
    for (const FlagHelp& flag : command.flags) {
      page += ".TP\n\\fB" + roff(join(flag.names, ", ")) + "\\fR \\fI" + roff(flag.value) + "\\fR\n" + roff(flag.help) +
              "\n";
    }
  }
  print(page + R"(.SH EXIT STATUS
The command's own; 124 for a passed deadline; 125 for a failure of sandmoat or a wrong call; 126, 127 and 128+N as in a
shell.
.SH FILES
.TP
.IR ~/.config/sandmoat/sandmoat.toml ", " /etc/sandmoat/sandmoat.toml
The configuration. The first that exists is read.
.TP
.I ~/.local/state/sandmoat
The state folder.
.SH SEE ALSO
The whole manual is in
.IR share/doc/sandmoat ,
beneath the folder that sandmoat is installed in.
)");
  return 0;
}

}  // namespace sandmoat::host::cli
