// The manual page is made from the declared flags, so it cannot differ from them.
#include "cli/commands/list.hpp"
#include "cli/dispatch.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"

namespace sandmoat::cli {
namespace {

std::string roff(std::string_view text) {
  std::string escaped = "\\&";
  for (const char c : text) escaped += c == '-' ? "\\-" : c == '\\' ? "\\e" : c == '`' ? "\\(aq" : std::string{c};
  return escaped;
}

struct ManualCommand : Command {
  void declare(Flags& /*flags*/) override {}

  [[nodiscard]] int execute() const override {
    std::string page = ".TH SANDMOAT 1 \"\" \"sandmoat " SANDMOAT_VERSION R"("
.SH NAME
sandmoat \- run untrusted code in throwaway sandboxes
.SH SYNOPSIS
.B sandmoat
.I COMMAND
.RI [ OPTIONS ]
.SH COMMANDS
)";
    for (const CommandEntry& command : all_commands()) {
      page += ".SS " + std::string(command.name) + "\n" + roff(command.summary) + ".\n";
      for (const FlagHelp& flag : describe_flags(command)) {
        page += ".TP\n\\fB" + roff(join(flag.names, ", ")) + "\\fR \\fI" + roff(flag.value) + "\\fR\n" +
                roff(flag.help) + "\n";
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
};

}  // namespace

CommandEntry manual_command() { return entry_for<ManualCommand>("manual", "Print the manual page, for `man -l -`"); }

}  // namespace sandmoat::cli
