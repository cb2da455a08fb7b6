#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <tuple>

#include <sandmoat/guest.hpp>

#include "protocol/snapshot/item.hpp"
#include "protocol/tree/entry.hpp"
#include "protocol/wire/codec.hpp"
#include "protocol/wire/mask.hpp"

/// The host and the guest exchange frames: a 4-byte length (low byte first), a type, and a payload of that length.
/// A connection carries one request at a time, so a slow transfer holds up nothing else. Any reply may be `Failure`.
namespace sandmoat::wire {

inline constexpr std::uint32_t version = 2;
inline constexpr std::size_t header_size = 5;
inline constexpr std::size_t chunk_size = 64 * KiB;
inline constexpr std::size_t max_request = 4 * MiB;
inline constexpr std::size_t max_reply = chunk_size;
inline constexpr std::size_t max_processes = 256;
inline constexpr std::size_t max_left_running = 10;
inline constexpr std::uint16_t relay_port = 15000;

enum class Type : std::uint8_t {
  done,
  failure,
  data,  // The payload is the bytes themselves.
  configure,
  ping,
  health,
  halt,
  start,
  list,
  inspect,
  process,
  read,
  input,
  close_input,
  close_output,
  signal,
  resize,
  forget,
  get,
  put,
  entry,
  remove,
  attest,
  dial,
  probe,
  reach,
  save,
  restore,
  item,
  watch,
  tail,
  quit,
  offspring,
};

struct Frame {
  Type type = Type::done;
  std::string payload;
};

template <Type T>
struct Message {
  static constexpr Type type = T;
};

using Done = Message<Type::done>;
using Ping = Message<Type::ping>;  ///< Answered by `Health`.

/// The guest exits without an answer, as in a crash. A runtime's conformance suite loses a sandbox this way.
using Quit = Message<Type::quit>;

using List = Message<Type::list>;  ///< Answered by a `Process` for each, then `Done`.

struct Failure {
  static constexpr Type type = Type::failure;
  std::string code;
  std::string message;
};
struct Configure {
  static constexpr Type type = Type::configure;
  std::uint32_t protocol = version;
  Environment env;
  std::string gateway;  ///< Its address and port.
  bool relay = false;   ///< With identity off, `relay_port` leads to the gateway.
  std::string key;      ///< What the guest shows on each connection to the gateway, if anything.
};
/// For a pooled sandbox's sidecar. Answered by `Done` once the broker has accepted it.
struct Attest {
  static constexpr Type type = Type::attest;
  std::string sandbox;
  std::string bootstrap;
};
/// Kills every process, and is answered when they are gone.
struct Halt {
  static constexpr Type type = Type::halt;
  bool for_good = false;  ///< Refuse new ones too.
};
struct Health {
  static constexpr Type type = Type::health;
  bool disk_full = false;  ///< Now, or at any time before.
  // Both are 0 where the guest cannot see its cgroup.
  std::uint64_t cpu_milliseconds = 0;
  std::uint64_t memory_peak = 0;
  std::uint32_t protocol = version;
};
/// Tries to connect to both, each an address and a port. Answered by `Reach`.
struct Probe {
  static constexpr Type type = Type::probe;
  std::string gateway;
  std::string canary;
};
struct Reach {
  static constexpr Type type = Type::reach;
  bool gateway = false;
  bool canary = false;
};
/// Answered by `Process`.
struct Start {
  static constexpr Type type = Type::start;
  ProcessId id = 0;
  Command command;
  std::uint64_t timeout_milliseconds = 0;  ///< If it is not 0, the guest kills the command after this long.
};
/// Answered by `Process`.
struct Inspect {
  static constexpr Type type = Type::inspect;
  ProcessId id = 0;
  bool wait = false;
};
struct Process {
  static constexpr Type type = Type::process;
  ProcessStatus status;
  // These are set when it finishes.
  std::vector<std::string> left_running;  ///< The names of the first few processes that it left behind.
  bool unfinished = false;                ///< One of them was still at work on what the command had written to it.
  bool filled_disk = false;
  bool saw_memory_kill = false;  ///< While it ran, the kernel killed a process in this sandbox for lack of memory.
  bool timed_out = false;        ///< The guest killed it at the timeout of its `Start`.
};
/// Waits for a process as `Inspect` does, and meanwhile sends the ends of its streams, a few times a second. That
/// neither counts as reading them nor holds the process back. Answered by each `Tail`, then `Process`.
struct Watch {
  static constexpr Type type = Type::watch;
  ProcessId id = 0;
  std::uint64_t keep = 0;           ///< Of each stream, no more than this much of the end is wanted.
  std::vector<std::string> masked;  ///< The variables whose values are overwritten, beside the command's own.
};

struct Tail {
  static constexpr Type type = Type::tail;
  static constexpr std::size_t max_bytes = chunk_size / 2;
  Channel channel = Channel::out;
  std::uint64_t offset = 0;
  std::string bytes;
};

/// Answered by `Done` at once, then data, then `Done`.
struct Read {
  static constexpr Type type = Type::read;
  ProcessId id = 0;
  Channel channel = Channel::out;
  std::uint64_t offset = 0;
  bool follow = false;
  /// The most bytes to send, or 0 for all. With a limit, they count as read only once what follows is asked for.
  std::uint64_t limit = 0;
};
struct Input {
  static constexpr Type type = Type::input;
  static constexpr std::uint64_t at_the_end = UINT64_MAX;
  ProcessId id = 0;
  std::string bytes;
  std::uint64_t offset = at_the_end;  ///< Where in the input they start. What the process already has is skipped.
};
struct CloseInput {
  static constexpr Type type = Type::close_input;
  ProcessId id = 0;
};
struct CloseOutput {
  static constexpr Type type = Type::close_output;
  ProcessId id = 0;
  Channel channel = Channel::out;
};
struct Signal {
  static constexpr Type type = Type::signal;
  ProcessId id = 0;
  std::uint8_t number = 0;
};
struct Resize {
  static constexpr Type type = Type::resize;
  ProcessId id = 0;
  std::uint16_t rows = 0;
  std::uint16_t columns = 0;
};
struct Forget {
  static constexpr Type type = Type::forget;
  ProcessId id = 0;
};
/// Notes the processes that a command has started, or kills those that it has started since.
struct Offspring {
  static constexpr Type type = Type::offspring;
  ProcessId id = 0;
  bool kill_new = false;
};
/// Answered by each `Entry`, a file's followed by exactly its size in data, then `Done`.
/// A listing has no data and does not descend. Here and below, a path is absolute or starts at /workspace.
struct Get {
  static constexpr Type type = Type::get;
  std::string path;
  bool listing = false;
  std::uint64_t max_bytes = 0;
  bool follow = false;  ///< Follow `path` if it is a link. Links on the way to it are always followed.
  /// On top of `max_bytes`, for files that are not in the volume: if `path` is a file, and if it is a folder.
  std::uint64_t max_outside_file_bytes = 0;
  std::uint64_t max_outside_folder_bytes = 0;

  [[nodiscard]] std::uint64_t max_outside_bytes(const tree::Entry& root) const {
    return root.kind == tree::Kind::file ? max_outside_file_bytes : max_outside_folder_bytes;
  }
};
/// Followed by each `Entry` with its data, then `Done`. A file that is cut short is not kept.
struct Put {
  static constexpr Type type = Type::put;
  std::string folder;
  bool follow = false;      ///< Write as `cat >PATH` does. Otherwise an entry replaces what has its name, as in tar.
  bool executable = false;  ///< With `follow`, a file that exists becomes executable.
};
struct Entry {
  static constexpr Type type = Type::entry;
  tree::Entry entry;
};
struct Remove {
  static constexpr Type type = Type::remove;
  std::string path;
};
/// Answered by each `Item` of the workspace and the home folder, a file's followed by its data, then `Done`. The
/// sandbox's processes are paused meanwhile. These answers may be as large as `max_request`.
using Save = Message<Type::save>;
/// Followed by the same from the host, and answered by `Done`. Whatever else those folders held is deleted.
using Restore = Message<Type::restore>;
struct Item {
  static constexpr Type type = Type::item;
  snapshot::Item item;
};
/// After `Done`, the connection carries the port's own bytes.
struct Dial {
  static constexpr Type type = Type::dial;
  std::uint16_t port = 0;
};

// clang-format off
template <> struct Members<Channel> { static constexpr auto last = Channel::err; };
template <> struct Members<tree::Kind> { static constexpr auto last = tree::Kind::other; };
template <> struct Members<Failure> { static auto of(auto& m) { return std::tie(m.code, m.message); } };
template <> struct Members<Configure> { static auto of(auto& m) { return std::tie(m.protocol, m.env, m.gateway, m.relay, m.key); } };
template <> struct Members<Attest> { static auto of(auto& m) { return std::tie(m.sandbox, m.bootstrap); } };
template <> struct Members<Health> { static auto of(auto& m) { return std::tie(m.disk_full, m.cpu_milliseconds, m.memory_peak, m.protocol); } };
template <> struct Members<Probe> { static auto of(auto& m) { return std::tie(m.gateway, m.canary); } };
template <> struct Members<Reach> { static auto of(auto& m) { return std::tie(m.gateway, m.canary); } };
template <> struct Members<Start> { static auto of(auto& m) { return std::tie(m.id, m.command, m.timeout_milliseconds); } };
template <> struct Members<Inspect> { static auto of(auto& m) { return std::tie(m.id, m.wait); } };
template <> struct Members<Process> { static auto of(auto& m) { return std::tie(m.status, m.left_running, m.unfinished, m.filled_disk, m.saw_memory_kill, m.timed_out); } };
template <> struct Members<Watch> { static auto of(auto& m) { return std::tie(m.id, m.keep, m.masked); } };
template <> struct Members<Tail> { static auto of(auto& m) { return std::tie(m.channel, m.offset, m.bytes); } };
template <> struct Members<Read> { static auto of(auto& m) { return std::tie(m.id, m.channel, m.offset, m.follow, m.limit); } };
template <> struct Members<Input> { static auto of(auto& m) { return std::tie(m.id, m.bytes, m.offset); } };
template <> struct Members<CloseInput> { static auto of(auto& m) { return std::tie(m.id); } };
template <> struct Members<CloseOutput> { static auto of(auto& m) { return std::tie(m.id, m.channel); } };
template <> struct Members<Halt> { static auto of(auto& m) { return std::tie(m.for_good); } };
template <> struct Members<Signal> { static auto of(auto& m) { return std::tie(m.id, m.number); } };
template <> struct Members<Resize> { static auto of(auto& m) { return std::tie(m.id, m.rows, m.columns); } };
template <> struct Members<Forget> { static auto of(auto& m) { return std::tie(m.id); } };
template <> struct Members<Offspring> { static auto of(auto& m) { return std::tie(m.id, m.kill_new); } };
template <> struct Members<Get> { static auto of(auto& m) { return std::tie(m.path, m.listing, m.max_bytes, m.follow, m.max_outside_file_bytes, m.max_outside_folder_bytes); } };
template <> struct Members<Put> { static auto of(auto& m) { return std::tie(m.folder, m.follow, m.executable); } };
template <> struct Members<Entry> { static auto of(auto& m) { return std::tie(m.entry); } };
template <> struct Members<Remove> { static auto of(auto& m) { return std::tie(m.path); } };
template <> struct Members<Dial> { static auto of(auto& m) { return std::tie(m.port); } };
template <> struct Members<Command> {
  static auto of(auto& m) { return std::tie(m.argv, m.env, m.cwd, m.merge_stderr, m.drop_output, m.rows, m.columns); }
};
template <> struct Members<ProcessStatus> {
  static auto of(auto& m) {
    return std::tie(m.id, m.argv, m.terminal, m.running, m.exit_code, m.signal, m.stdout_bytes, m.stderr_bytes);
  }
};
template <> struct Members<tree::Entry> {
  static auto of(auto& m) { return std::tie(m.path, m.kind, m.mode, m.size, m.modified, m.target); }
};
template <> struct Members<Item> { static auto of(auto& m) { return std::tie(m.item); } };
template <> struct Members<snapshot::Kind> { static constexpr auto last = snapshot::Kind::skipped; };
template <> struct Members<snapshot::Item> {
  static auto of(auto& m) { return std::tie(m.path, m.kind, m.mode, m.modified, m.nanoseconds, m.size, m.extents, m.target); }
};
// clang-format on

/// What is kept of a command: its first 4 KiB, with its secrets masked.
inline std::vector<std::string> abridged(const std::vector<std::string>& argv) {
  std::vector<std::string> kept;
  std::size_t left = 4 * KiB;
  for (const auto& argument : masked(argv)) {
    if (left == 0) break;
    kept.push_back(argument.substr(0, left));
    left -= std::min(left, argument.size() + 8);
  }
  return kept;
}

inline void append_frame(std::string& bytes, Type type, std::string_view payload) {
  for (int shift = 0; shift < 32; shift += 8) bytes += static_cast<char>(payload.size() >> shift);
  bytes += static_cast<char>(type);
  bytes += payload;
}

inline std::string frame(Type type, std::string_view payload) {
  std::string bytes;
  bytes.reserve(header_size + payload.size());
  append_frame(bytes, type, payload);
  return bytes;
}

template <class M>
std::string frame(const M& message) {
  std::string payload;
  Encoder(payload).put(message);
  return frame(M::type, payload);
}

/// A frame whose payload has the announced size, ready to be filled.
inline Frame open_frame(const std::array<char, header_size>& header, std::size_t limit) {
  std::size_t size = 0;
  for (std::size_t i = 0; i < 4; ++i) size |= std::size_t{static_cast<unsigned char>(header.at(i))} << (8 * i);
  const auto type = static_cast<unsigned char>(header[4]);
  if (size > limit || type > static_cast<unsigned char>(Type::offspring)) throw malformed();
  return {.type = static_cast<Type>(type), .payload = std::string(size, '\0')};
}

template <class M>
M decode(const Frame& received) {
  if (received.type != M::type) throw malformed();
  M message;
  Decoder decoder(received.payload);
  decoder.get(message);
  if (!decoder.done()) throw malformed();
  return message;
}

}  // namespace sandmoat::wire
