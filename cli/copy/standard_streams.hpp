#pragma once

#include "cli/client.hpp"

/// Copies in which `-` stands for the local file.
namespace sandmoat::cli {

/// Sends stdin as the body of a PUT.
void put_stdin(const Client& client, const std::string& target);
/// Exits as SIGPIPE would if nobody reads stdout any more.
void copy_to_stdout(Reader& contents);

}  // namespace sandmoat::cli
