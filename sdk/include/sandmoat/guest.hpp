#pragma once

#include <cstdint>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include <sandmoat/error.hpp>
#include <sandmoat/types.hpp>

namespace sandmoat {

using ProcessId = std::uint64_t;

enum class Channel : std::uint8_t { out, err };

struct Command {
  std::vector<std::string> argv;
  Environment env;  ///< Laid over the run's own.
  std::string cwd;  ///< Starts at /workspace.
  bool merge_stderr = false;
  /// When nobody reads its output, let the oldest go instead of making the process wait.
  bool drop_output = false;
  /// Both above zero for a terminal, all of whose output is on `Channel::out`.
  std::uint16_t rows = 0;
  std::uint16_t columns = 0;
};

struct ProcessStatus {
  ProcessId id = 0;
  std::vector<std::string> argv;  ///< Cut short after about 4 KiB.
  bool terminal = false;
  bool running = false;
  std::uint8_t exit_code = 0;  ///< As in a shell: 126, 127, and 128+N for a signal.
  std::uint8_t signal = 0;
  std::uint64_t stdout_bytes = 0;
  std::uint64_t stderr_bytes = 0;
};

/// The way into one sandbox. Whatever comes back is the word of untrusted code: bound it before you keep it.
/// Calls may come from any thread. They throw `Error` once the sandbox is gone or their stop token fires.
class Guest : public Interface {
 public:
  virtual ProcessId start(const Command& command) = 0;
  /// The output from `offset` on. It ends when the process has exited and all that it wrote has been read.
  virtual std::unique_ptr<Reader> output(ProcessId process, Channel channel, std::uint64_t offset,
                                         const std::stop_token& stop) = 0;
  /// Blocks while the process does not read. False if it has closed its input.
  virtual bool write_input(ProcessId process, std::string_view bytes, const std::stop_token& stop) = 0;
  virtual void close_input(ProcessId process) = 0;
  /// Signals the process group. Does nothing once the process has exited.
  virtual void signal(ProcessId process, int number) = 0;
  virtual std::vector<ProcessStatus> list() = 0;
  virtual ProcessStatus inspect(ProcessId process) = 0;
  virtual ProcessStatus wait(ProcessId process, const std::stop_token& stop) = 0;
  /// Kills the process if it still runs, and frees its output.
  virtual void forget(ProcessId process) = 0;
  /// Connects to a port on the sandbox's loopback address.
  virtual std::unique_ptr<Stream> dial(std::uint16_t port, const std::stop_token& stop) = 0;
  /// Notes which processes `process` has started so far, directly or not.
  virtual void note_offspring(ProcessId /*process*/) { throw Error(code::unsupported, "offspring cannot be noted"); }
  /// Kills those that it has started since then, apart from what the earlier ones start in sessions of their own.
  virtual void kill_new_offspring(ProcessId /*process*/) {
    throw Error(code::unsupported, "offspring cannot be found");
  }
};

}  // namespace sandmoat
