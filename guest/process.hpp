#pragma once

#include <array>
#include <map>
#include <memory>

#include "guest/async.hpp"
#include "guest/output.hpp"
#include "guest/spawn.hpp"

namespace sandmoat::guest {

/// A process that the host started, with its input and kept output.
class Process : public std::enable_shared_from_this<Process> {
 public:
  Process(asio::io_context& loop, ProcessId id, const Command& command, Spawned spawned);
  void start_reading();

  /// Takes in what the process wrote before it exited, and only then publishes its status. Its children may still
  /// hold the pipes: they live on, and what they write from now on is discarded.
  void exited(int wait_status);

  [[nodiscard]] ProcessStatus status() const;
  [[nodiscard]] bool running() const { return status_.running; }
  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] Output::Instant exit_time() const { return exit_time_; }
  Output& output(Channel channel) { return streams_.at(static_cast<std::size_t>(channel)).output; }
  /// Notified when output arrives or is read, and at the exit.
  Condition& changed() { return changed_; }

  /// Writes what fits now. Throws `conflict` if the input is closed.
  std::size_t write_input(std::string_view bytes);
  /// Waits, for a second at most, until more may fit.
  Task<> input_ready();
  void close_input();
  /// The process gets SIGPIPE when it next writes there, or a hang-up if it has a terminal.
  void close_output(Channel channel);
  void signal(int number) const;
  void resize(std::uint16_t rows, std::uint16_t columns);
  /// Kills the process, and stops holding it back for readers.
  void abandon();

 private:
  struct Pipe {
    Descriptor source;
    Output output;
  };
  static Task<> pump(std::shared_ptr<Process> self, Pipe* pipe);
  /// Moves one buffer from the pipe. Returns its size: 0 if there is nothing now, or nothing ever again.
  std::size_t transfer(Pipe& pipe);

  ProcessStatus status_;
  pid_t pid_;
  bool drop_output_;
  bool in_line_ = false;  // The last input did not end a line.
  Output::Instant exit_time_;
  Descriptor input_;
  std::array<Pipe, 2> streams_;
  Condition changed_;
};

/// The processes of a sandbox. As PID 1, it also reaps their orphans.
class Processes {
 public:
  Processes(asio::io_context& loop, Spawner spawner) : loop_(loop), spawner_(std::move(spawner)) {}

  void set_environment(Environment env) { env_ = std::move(env); }
  std::shared_ptr<Process> start(ProcessId id, const Command& command);
  [[nodiscard]] std::shared_ptr<Process> find(ProcessId id) const;
  [[nodiscard]] std::vector<ProcessStatus> list() const;
  void forget(ProcessId id);
  void refuse_more() { halted_ = true; }
  void reap();

 private:
  void make_room();

  asio::io_context& loop_;
  Spawner spawner_;
  Environment env_;
  bool halted_ = false;
  std::map<ProcessId, std::shared_ptr<Process>> known_;
  std::map<pid_t, std::shared_ptr<Process>> running_;
};

}  // namespace sandmoat::guest
