#pragma once

#include <memory>
#include <string_view>

#include <sandmoat/types.hpp>

#include "cli/exit_status.hpp"
#include "cli/flags.hpp"

namespace sandmoat::cli {

/// One command of the program. Its data members are its options, which the parser fills in.
class Command : public Interface {
 public:
  /// Binds each flag and argument to a member. The help, the manual page and the completions are made from this too.
  virtual void declare(Flags& flags) = 0;
  /// Does the work, and returns the exit status. An exception is printed, and gives `status_failed`.
  [[nodiscard]] virtual int execute() const = 0;
};

/// A command's line in the overview. Only the chosen command is made, so that the others cost no time at the start.
struct CommandEntry {
  std::string_view name;  ///< One word, or two for a command in a group, such as "drive ls".
  std::string_view summary;
  std::unique_ptr<Command> (*make)();
};

template <std::derived_from<Command> Concrete>
CommandEntry entry_for(std::string_view name, std::string_view summary) {
  return {name, summary, []() -> std::unique_ptr<Command> { return std::make_unique<Concrete>(); }};
}

}  // namespace sandmoat::cli
