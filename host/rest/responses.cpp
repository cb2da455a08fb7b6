#include "host/rest/responses.hpp"

namespace sandmoat::host {
namespace {

struct Problem {
  std::string_view code;
  int status;
  const char* title;
};

constexpr std::array problems{
    Problem{code::invalid, 400, "Bad Request"},
    Problem{code::unauthorized, 401, "Unauthorized"},
    Problem{code::forbidden, 403, "Forbidden"},
    Problem{code::not_granted, 403, "Forbidden"},
    Problem{code::not_found, 404, "Not Found"},
    Problem{code::method_not_allowed, 405, "Method Not Allowed"},
    Problem{code::conflict, 409, "Conflict"},
    Problem{code::run_not_ready, 409, "Conflict"},
    Problem{code::run_ended, 409, "Conflict"},
    Problem{code::output_dropped, 410, "Gone"},
    Problem{code::too_large, 413, "Content Too Large"},
    Problem{code::unsupported, 422, "Unprocessable Content"},
    Problem{code::limit_reached, 429, "Too Many Requests"},
    Problem{code::over_quota, 429, "Too Many Requests"},
    Problem{code::idempotency_mismatch, 422, "Unprocessable Content"},
    Problem{code::sandbox_failed, 502, "Bad Gateway"},
    Problem{code::unavailable, 503, "Service Unavailable"},
    Problem{code::no_space, 507, "Insufficient Storage"},
    Problem{code::internal, 500, "Internal Server Error"},
};

class AccountedText : public Body {
 public:
  AccountedText(std::string text, std::unique_ptr<MemoryBudget::Claim> memory)
      : text_(std::move(text)), memory_(std::move(memory)) {}
  Task<std::string> next() override { co_return std::exchange(text_, ""); }

 private:
  std::string text_;
  std::unique_ptr<MemoryBudget::Claim> memory_;
};

class LaneReader : public Body {
 public:
  LaneReader(std::unique_ptr<Reader> reader, const ApiParts& parts, const std::string& project)
      : reader_(std::move(reader)),
        lane_(parts.workers.lane(Pool::transfers, project)),
        memory_(parts.answers, project) {}

  Task<std::string> next() override {
    return offload(&lane_, as_task([this] { return read_piece(); }));
  }

 private:
  // Each piece costs two changes of thread, so it is filled from several reads, and the pieces grow.
  std::string read_piece() {
    if (failure_) std::rethrow_exception(failure_);
    std::string piece(ended_ ? 0 : piece_size_, '\0');
    std::size_t filled = 0;
    try {
      while (filled < piece.size() && !ended_) {
        const std::size_t size = reader_->read(std::span(piece).subspan(filled));
        filled += size;
        ended_ = size == 0;
      }
    } catch (...) {
      if (filled == 0) throw;
      failure_ = std::current_exception();  // The caller first gets what came before it.
    }
    // The server holds one piece while it sends another.
    const std::size_t larger = std::min(4 * piece_size_, max_unaccounted_bytes);
    if (!ended_ && memory_.try_grow_within_share(2 * larger)) piece_size_ = larger;
    piece.resize(filled);
    return piece;
  }

  std::unique_ptr<Reader> reader_;
  Lane lane_;
  MemoryBudget::Claim memory_;
  std::size_t piece_size_ = 16 * KiB;
  bool ended_ = false;
  std::exception_ptr failure_;
};

}  // namespace

Response plain_response(std::string text, const char* content_type, int status) {
  return {status, {{"content-type", content_type}}, std::move(text)};
}

Response json_response(const Json& body, int status) {
  return plain_response(to_text(body) + "\n", "application/json", status);
}

Response stream_response(std::unique_ptr<Body> body, const char* content_type) {
  return {.headers = {{"content-type", content_type}}, .body = std::move(body)};
}

Json cursor_or_null(const std::optional<std::int64_t>& cursor) {
  return cursor ? Json(std::to_string(*cursor)) : Json();
}

Response accounted(Response response, std::unique_ptr<MemoryBudget::Claim> memory) {
  if (response.text.size() <= max_unaccounted_bytes) return response;
  response.length = response.text.size();
  response.body = std::make_unique<AccountedText>(std::exchange(response.text, ""), std::move(memory));
  return response;
}

std::unique_ptr<Body> read_on_lane(std::unique_ptr<Reader> reader, const ApiParts& parts, const std::string& project) {
  return std::make_unique<LaneReader>(std::move(reader), parts, project);
}

Response problem_response(const Error& error, const std::string& run) {
  const auto* known = std::ranges::find(problems, error.code(), &Problem::code);
  const Problem& problem = known == problems.end() ? problems.back() : *known;
  Json body{{"type", "about:blank"},
            {"title", problem.title},
            {"status", problem.status},
            {"code", error.code()},
            {"detail", error.what()}};
  if (!run.empty()) body["run"] = run;
  Response response = json_response(body, problem.status);
  response.headers["content-type"] = "application/problem+json";
  if (problem.status == 401) response.headers["www-authenticate"] = "Bearer";
  return response;
}

}  // namespace sandmoat::host
