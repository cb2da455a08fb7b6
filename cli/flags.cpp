#include "cli/flags.hpp"

#include <iostream>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "cli/text.hpp"

namespace sandmoat::cli {
namespace {

std::string refuse_empty(const std::string& text) { return text.empty() ? "it is empty" : ""; }

// For a missing argument CLI11 gives only its name or a count, so this says what the argument is.
std::string explain_parse_error(const CLI::App& app, const std::string& message) {
  for (const CLI::Option* option : app.get_options()) {
    const std::string name = option->get_name();
    if (option->get_positional() && (message == name + " is required" || message.starts_with(name + ": At least"))) {
      return "an argument is missing. " + option->get_description();
    }
  }
  return message;
}

std::string explain_extra(const CLI::App& app, const std::string& extra, bool takes_command) {
  if (!extra.starts_with('-')) {
    return quote(extra) + " is one argument too many" + (takes_command ? "; put the command after `--`" : "");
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

struct Flags::Parser : CLI::App {
  using CLI::App::App;
};

Flags::Flags(std::string_view command, std::string_view summary)
    : parser_(std::make_unique<Parser>(std::string(summary), "sandmoat " + std::string(command))) {
  parser_->allow_extras();  // `parse` refuses them itself, with a suggestion.
}

Flags::~Flags() = default;

void Flags::toggle(const char* names, bool& into, const char* help) { parser_->add_flag(names, into, help); }

void Flags::value(const char* name, std::optional<std::string>& into, const char* type, const char* help) {
  const auto keep = [&into](const std::string& text) { into = text; };
  parser_->add_option_function<std::string>(name, keep, help)->type_name(type);
}

void Flags::nonempty(const char* name, std::string& into, const char* type, const char* help) {
  parser_->add_option(name, into, help)->type_name(type)->check(refuse_empty);
}

void Flags::choice(const char* name, std::string& into, const std::vector<std::string>& choices, const char* type,
                   const char* help) {
  parser_->add_option(name, into, help)
      ->type_name(type)
      ->check(refuse_empty)
      ->check(CLI::IsMember(choices).description(""));
}

void Flags::repeated(const char* name, std::vector<std::string>& into, const char* type, const char* help) {
  parser_->add_option(name, into, help)->allow_extra_args(false)->type_name(type);
}

void Flags::argument(const char* name, std::string& into, const char* help) {
  parser_->add_option(name, into, help)->required()->type_name("");
}

void Flags::argument(const char* name, std::optional<std::string>& into, const char* help) {
  value(name, into, "", help);
}

void Flags::arguments(const char* name, std::vector<std::string>& into, int least, int most, const char* help) {
  parser_->add_option(name, into, help)
      ->required()
      ->expected(least, most)
      ->allow_extra_args(most > least)
      ->type_name("");
}

void Flags::trailing_command(std::vector<std::string>& into, Presence presence) {
  trailing_ = &into;
  trailing_presence_ = presence;
  parser_->footer("The command and its arguments follow `--`.");
}

bool Flags::parse(std::vector<std::string> words) {
  if (const auto dashes = std::ranges::find(words, "--"); trailing_ != nullptr && dashes != words.end()) {
    trailing_->assign(dashes + 1, words.end());
    words.erase(dashes, words.end());
  }
  std::ranges::reverse(words);  // CLI11 takes them from the back.
  try {
    parser_->parse(words);
  } catch (const CLI::CallForHelp&) {
    std::cout << parser_->help();
    return false;
  } catch (const CLI::ParseError& error) {
    throw Error(code::invalid,
                explain_parse_error(*parser_, error.what()) + "; see `" + parser_->get_name() + " --help`");
  }
  for (const auto& extra : parser_->remaining()) {
    if (extra != "--") throw Error(code::invalid, explain_extra(*parser_, extra, trailing_ != nullptr));
  }
  if (trailing_ != nullptr && trailing_presence_ == Presence::required && trailing_->empty()) {
    throw Error(code::invalid, "the command to run is missing; put it after `--`");
  }
  return true;
}

std::vector<FlagHelp> Flags::describe() const {
  std::vector<FlagHelp> all;
  for (const CLI::Option* option : std::as_const(*parser_).get_options()) {
    if (option == parser_->get_help_ptr()) continue;
    all.push_back({split(option->get_name(true, true), ','), option->get_type_name(), option->get_description()});
  }
  if (trailing_ != nullptr) all.push_back({{"-- COMMAND..."}, "", "The command and its arguments"});
  return all;
}

}  // namespace sandmoat::cli
