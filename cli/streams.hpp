#pragma once

#include "cli/client.hpp"

/// The streams of the API. Each goes on where it was when its connection breaks, and loses or repeats nothing.
namespace sandmoat::host::cli {

/// One output stream of a process, from its start until the process has exited. `path` is its route.
std::unique_ptr<Reader> read_process_output(const Client& client, std::string path, std::stop_token stop);

/// Writes `bytes` to the stdin of the process at the route `process`, which has had `offset` bytes before them.
void write_process_input(const Client& client, const std::string& process, std::uint64_t offset, std::string_view bytes,
                         const std::stop_token& stop);

/// Passes each server-sent event until the stream ends or `take` returns false.
void follow_events(const Client& client, const std::string& target, const std::function<bool(const Json&)>& take);

}  // namespace sandmoat::host::cli
