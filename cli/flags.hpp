#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sandmoat::cli {

/// A flag or an argument, for the manual page and the completions.
struct FlagHelp {
  std::vector<std::string> names;  ///< The long name comes last. An argument's name has no dashes.
  std::string value;
  std::string help;
};

enum class Presence : std::uint8_t { optional, required };

/// The flags and arguments of one command, parsed by CLI11. Each is bound to a variable, which must outlive `parse`.
/// `type` is what the help calls a flag's value, such as "SIZE".
class Flags {
 public:
  Flags(std::string_view command, std::string_view summary);
  ~Flags();

  /// A flag without a value. `names` is "--long" or "-s,--long".
  void toggle(const char* names, bool& into, const char* help);
  void value(const char* name, std::optional<std::string>& into, const char* type, const char* help);
  /// Refuses an empty value, so that an unset shell variable cannot select a default, such as the local server.
  void nonempty(const char* name, std::string& into, const char* type, const char* help);
  void choice(const char* name, std::string& into, const std::vector<std::string>& choices, const char* type,
              const char* help);
  /// A flag that may be given several times.
  void repeated(const char* name, std::vector<std::string>& into, const char* type, const char* help);

  /// A required positional argument.
  void argument(const char* name, std::string& into, const char* help);
  /// An optional one.
  void argument(const char* name, std::optional<std::string>& into, const char* help);
  /// Several, which share a name in the help. `least` is 1 or more.
  void arguments(const char* name, std::vector<std::string>& into, int least, int most, const char* help);
  /// Takes all that follows `--`, as a command to run in a sandbox.
  void trailing_command(std::vector<std::string>& into, Presence presence);

  /// Fills in the variables. Returns false if it printed the help instead. Throws for a wrong call.
  [[nodiscard]] bool parse(std::vector<std::string> words);
  [[nodiscard]] std::vector<FlagHelp> describe() const;

 private:
  struct Parser;
  std::unique_ptr<Parser> parser_;
  std::vector<std::string>* trailing_ = nullptr;
  Presence trailing_presence_ = Presence::optional;
};

}  // namespace sandmoat::cli
