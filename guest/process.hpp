#pragma once

#include <array>
#include <memory>
#include <optional>

#include "guest/async.hpp"
#include "guest/limits.hpp"
#include "guest/output.hpp"
#include "guest/spawn.hpp"
#include "guest/stragglers.hpp"
#include "protocol/wire/protocol.hpp"

namespace sandmoat::guest {

/// A process that the host started, with its input and kept output.
class Process : public std::enable_shared_from_this<Process> {
 public:
  Process(asio::io_context& loop, ProcessId id, const Command& command, Spawned spawned, LimitWatch& limits);
  /// One that finished long ago, and of which only the status is left.
  Process(asio::io_context& loop, wire::Process report, LimitWatch& limits);
  void start_reading();

  /// Its first process has exited. The status is published only once the output is complete, and if a caller stopped
  /// the command, once all that it started is gone. Background jobs live on, and what they write later is discarded.
  void exited(int wait_status);

  [[nodiscard]] wire::Process report() const;
  /// True until the status is published.
  [[nodiscard]] bool running() const { return report_.status.running; }
  [[nodiscard]] pid_t pid() const { return pid_; }

  /// The variables that its command has beside the run's.
  [[nodiscard]] const Environment& own_env() const { return own_env_; }
  Output& output(Channel channel) { return streams_.at(static_cast<std::size_t>(channel)).output; }
  [[nodiscard]] std::uint64_t output_held() const { return streams_[0].output.held() + streams_[1].output.held(); }
  /// Whether it has finished, and its output has been read or has waited long enough.
  [[nodiscard]] bool output_may_go() const;
  void free_output();
  /// Notified when output arrives or is read, and at the exit.
  Condition& changed() { return changed_; }

  /// Writes what fits now. Throws `conflict` if the input is closed.
  std::size_t write_input(std::string_view bytes);
  [[nodiscard]] std::uint64_t input_written() const { return input_written_; }
  /// Waits, for a second at most, until more may fit.
  Task<> input_ready();
  void close_input();
  /// The process gets SIGPIPE when it next writes there, or a hang-up if it has a terminal.
  void close_output(Channel channel);
  /// SIGKILL reaches all that the command has started, and any other signal its process group.
  void signal(int number);
  /// Kills all that the command has started, if it has not finished by then.
  void kill_after(std::chrono::milliseconds timeout);
  /// These two are as in `Guest`.
  void note_offspring();
  void kill_new_offspring() const;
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

  /// Whether the pipe must wait for its readers.
  [[nodiscard]] bool is_held_back(const Pipe& pipe) const;

  /// Tells what is left of a command that a caller has stopped to end too, and sets the time at which it is killed.
  void stop_the_rest();
  static Task<> keep_timeout(std::shared_ptr<Process> self, Output::Instant due);
  static Task<> settle(std::shared_ptr<Process> self);
  /// Looks at what the command has left behind, and returns whether the status must wait for that.
  bool has_more_to_wait_for();
  void publish();

  wire::Process report_;
  pid_t pid_ = 0;
  bool drop_output_ = false;
  Environment own_env_;
  bool in_line_ = false;  // The last input did not end a line.
  std::uint64_t input_written_ = 0;
  ino_t input_inode_ = 0;
  LimitWatch& limits_;
  LimitWatch::Counts limits_at_start_;
  int stop_signal_ = 0;                     // The last signal from a caller that asked it to end.
  std::optional<Output::Instant> kill_at_;  // When all of its processes are killed.
  std::optional<Stragglers> stragglers_;    // Set once its first process has exited.
  std::vector<Descendant> noted_offspring_;
  Output::Instant finish_time_;
  Descriptor input_;
  std::array<Pipe, 2> streams_;
  Condition changed_;
};

}  // namespace sandmoat::guest
