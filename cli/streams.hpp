#pragma once

#include "cli/client.hpp"

/// The streams of the API. Each goes on where it was when its connection breaks, and loses or repeats nothing.
namespace sandmoat::cli {

/// One output stream of a process, from its start until the process has exited. `path` is its route.
std::unique_ptr<Reader> read_process_output(const Client& client, std::string path, std::stop_token stop);

/// Writes `bytes` to the stdin of the process at the route `process`, which has had `offset` bytes before them.
void write_process_input(const Client& client, const std::string& process, std::uint64_t offset, std::string_view bytes,
                         const std::stop_token& stop);

/// Passes each event of the route `target` as it happens, until `take` returns false or `run` has had its last event.
/// The audit trail, which belongs to no run, has no end.
void follow_events(const Client& client, const std::optional<std::string>& run, const std::string& target,
                   const std::function<bool(const Json&)>& take, const std::stop_token& stop = {});

}  // namespace sandmoat::cli
