#include "connection.hpp"

#include <sandmoat/text.hpp>

namespace sandmoat::acp {
namespace {

using json::member;
using json::text_in;

// What an agent may print before it answers a request, such as a prompt.
constexpr std::size_t max_lines = 1'000'000;
constexpr std::size_t max_bytes = 1 * GiB;
constexpr int method_not_found = -32601;

// Agents put the cause in different places.
std::string describe(const Json& error) {
  const Json& data = member(error, "data");
  std::string detail = data.is_string() ? data.get<std::string>() : text_in(data, "details");
  if (detail.empty()) detail = text_in(data, "message");
  const std::string message = text_in(error, "message");
  const bool adds_nothing = message.find(detail) != std::string::npos;
  return (adds_nothing ? message : message + ": " + detail).substr(0, 4 * KiB);
}

}  // namespace

void Connection::send(Json message) {
  message["jsonrpc"] = "2.0";
  // This cannot be interrupted, so it must not take longer than an interrupt may.
  const Timeout timeout(kind().watchdog, interrupt_limit, {});
  try {
    write_line(json::write(message), timeout.token());
  } catch (const Error&) {
    if (timeout.ran_out()) throw kind().broken("stopped reading its input, and was ended");
    throw;
  }
}

std::int64_t Connection::request(const char* method, const Json& parameters) {
  send({{"id", ++last_id_}, {"method", method}, {"params", parameters}});
  return last_id_;
}

void Connection::notify(const char* method, const Json& parameters) {
  send({{"method", method}, {"params", parameters}});
}

Json Connection::call(const char* method, const Json& parameters, const std::stop_token& stop) {
  Client deaf;
  return await_result(request(method, parameters), deaf, stop);
}

Json Connection::await_result(std::int64_t id, Client& client, const std::stop_token& stop) {
  const std::uint64_t start = offset();
  std::size_t lines = 0;
  Json answer;
  read_lines(stop, [&](std::string_view line) {
    if (++lines > max_lines || offset() - start > max_bytes) {
      throw kind().broken("printed over 1000000 lines or 1GiB without answering, and was ended");
    }
    // Some agents print plain text between their messages.
    Json message;
    if (trim(line).starts_with("{\"") || trim(line).starts_with("{ \"")) {
      message = json::parse(line, code::sandbox_failed, "a message from " + kind().name);
    } else {
      note_output(trim(line));
    }
    if (member(message, "method").is_string()) {
      serve(message, client);
    } else if (member(message, "id") == id) {
      answer = std::move(message);
    }
    return answer.is_null();
  });
  if (const Json& error = member(answer, "error"); !error.is_null())
    throw Refusal(kind().name + ": " + describe(error));
  return member(answer, "result");
}

void Connection::serve(const Json& message, Client& client) {
  const std::string method = text_in(message, "method");
  const Json& parameters = member(message, "params");
  const Json& id = member(message, "id");
  if (id.is_null()) {
    if (method == "session/update") client.update(member(parameters, "update"));
  } else if (method == "session/request_permission") {
    const Json option = client.choose(parameters);
    const Json outcome =
        option.is_null() ? Json{{"outcome", "cancelled"}} : Json{{"outcome", "selected"}, {"optionId", option}};
    send({{"id", id}, {"result", {{"outcome", outcome}}}});
  } else {
    // No capability was offered, so the agent must use its own files and terminals.
    send({{"id", id}, {"error", {{"code", method_not_found}, {"message", "Method not found"}}}});
  }
}

}  // namespace sandmoat::acp
