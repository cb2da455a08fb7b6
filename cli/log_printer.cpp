#include "cli/log_printer.hpp"

#include <unistd.h>

#include <csignal>

#include <sandmoat/base64.hpp>
#include <sandmoat/descriptors.hpp>

#include "cli/records.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"

namespace sandmoat::cli {
namespace {

constexpr std::array log_streams{"stdout", "stderr"};

std::string as_typed(const std::string& argument) {
  constexpr const char* plain_letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./:=,+@%";
  return !argument.empty() && argument.find_first_not_of(plain_letters) == std::string::npos ? argument
                                                                                             : "'" + argument + "'";
}

}  // namespace

std::string status_of_command(const Json& command) {
  if (command.at("running") == true) return "running";
  if (command.at("timed_out") == true) return "timed out";
  return command.at("exit_code").is_null() ? "cut off" : "exited " + plain(command.at("exit_code"));
}

std::string command_line(const Json& command) {
  constexpr std::size_t longest = 100;
  std::vector<std::string> words;
  for (const Json& argument : command.at("argv")) words.push_back(as_typed(argument));
  std::string line = join(words, " ");
  if (line.size() <= longest) return line;
  line.resize(longest);
  return line.substr(0, longest - unfinished_utf8(line)) + "...";
}

LogPrinter::LogPrinter(const Client& client, const std::string& run, std::optional<std::string> process)
    : client_(client), route_(run_path(run) + "/commands?output=base64"), process_(std::move(process)) {}

void LogPrinter::print_news() {
  for (const auto& [seq, printed] : std::map(running_)) {
    const std::string target = route_ + "&limit=1&cursor=" + std::to_string(seq - 1) +
                               "&stdout_offset=" + std::to_string(printed[0]) +
                               "&stderr_offset=" + std::to_string(printed[1]);
    print_command(client_.call("GET", target).at("items").at(0), printed, false);
  }
  if (process_ && cursor_ > 0) return;
  const auto print_new = [this](const Json& command) {
    cursor_ = command.at("seq");
    print_command(command, {}, true);
    return true;
  };
  client_.for_each_item(with_filter(route_ + "&limit=1000", "process", process_), print_new, std::to_string(cursor_));
}

void LogPrinter::print_command(const Json& command, Offsets printed, bool is_new) {
  const std::string id = command.at("id");
  const auto name_it = [&] {
    if (!process_ && std::exchange(current_, id) != id) note(id + ": " + printable(command_line(command)));
  };
  if (is_new) name_it();
  if (is_new && command.at("terminal") == true) note(id + " had a terminal, whose output is never kept");
  for (std::size_t channel = 0; channel < log_streams.size() && command.at("terminal") == false; ++channel) {
    const std::string name = log_streams.at(channel);
    const std::uint64_t offset = command.at(name + "_offset");
    std::string bytes = from_base64(command.at(name).get<std::string>()).value_or("");
    const int fd = channel == 0 ? STDOUT_FILENO : STDERR_FILENO;
    const bool to_terminal = ::isatty(fd) == 1;
    if (to_terminal && command.at("running") == true) bytes.resize(bytes.size() - unfinished_utf8(bytes));
    if (offset > printed.at(channel)) {
      name_it();
      note(format_size(static_cast<std::int64_t>(offset - printed.at(channel))) + " of the " + name + " of " + id +
           " is not kept");
    }
    printed.at(channel) = std::max(printed.at(channel), offset + bytes.size());
    if (bytes.empty()) continue;
    name_it();
    const int failure = write_all(fd, to_terminal ? printable(bytes, true) : bytes);
    if (failure == EPIPE) ::_exit(128 + SIGPIPE);
    if (failure != 0) throw file_error(name, failure);
    if (to_terminal || fd == STDERR_FILENO) in_line_ = !bytes.ends_with('\n');
  }
  running_[command.at("seq")] = printed;
  if (command.at("running") == true) return;
  running_.erase(command.at("seq").get<std::int64_t>());
  const std::string cause = command.at("error").is_null() ? "" : ": " + plain(command.at("error"));
  if (command.at("exit_code") != 0) note(id + " " + status_of_command(command) + cause);
}

void LogPrinter::note(const std::string& line) {
  if (std::exchange(in_line_, false)) write_all(STDERR_FILENO, "\n");
  say(line);
}

void LogPrinter::finish() {
  if (cursor_ > 0) return;
  if (process_)
    throw Error(code::not_found, "the run has no command " + quote(*process_) + "; `sandmoat ps` lists them");
  say("the run has had no command; `sandmoat events` shows what an agent did");
}

}  // namespace sandmoat::cli
