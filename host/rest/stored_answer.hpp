#pragma once

#include "host/rest/call.hpp"

namespace sandmoat::host {

/// A response in a form that can be kept, and sent any number of times.
struct StoredAnswer {
  int status = 200;
  Headers headers;
  std::string body;
  bool compressed = false;  ///< A body that was streamed is, since as JSON it can be many times its command's output.
};

/// Reads all of the response's body, on this thread.
StoredAnswer capture_answer(const Response& response);

/// `memory` stays claimed until the caller has read it.
Response response_from(const Call& call, StoredAnswer answer, std::unique_ptr<MemoryBudget::Claim> memory);

}  // namespace sandmoat::host
