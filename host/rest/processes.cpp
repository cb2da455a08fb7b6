#include <cstring>

#include <sandmoat/base64.hpp>

#include "host/input/shapes.hpp"
#include "host/input/text.hpp"
#include "host/rest/call.hpp"
#include "host/rest/exec_answer.hpp"

namespace sandmoat::host {
namespace {

constexpr std::size_t max_argv_bytes = 1 * MiB;

Launch read_launch(const Field& body) {
  // Member by member: GCC 12 destroys a nested initializer twice if one that follows it throws.
  Launch launch;
  launch.command.argv = body["argv"].texts(10'000, max_argument);
  launch.command.env = read_env(body["env"]);
  launch.command.cwd = body["cwd"].text().value_or("");
  launch.command.merge_stderr = body["merge_stderr"].boolean().value_or(false);
  launch.timeout = body["timeout"].duration(Duration(1), core::longest_life);
  if (launch.command.argv.empty()) body["argv"].fail(R"(is required, such as ["ls", "-l"])");
  if (join(launch.command.argv, " ").size() > max_argv_bytes) {
    body["argv"].fail("is larger than 1MiB in all", code::too_large);
  }
  return launch;
}

std::uint16_t read_extent(const Field& field) {
  return static_cast<std::uint16_t>(field.required(field.integer(1, 10'000)));
}

ProcessId process_of(const Call& call) {
  const std::string& name = call.params.at("process");
  const auto process = process_named(name);
  if (!process) throw Error(code::not_found, "the run has no process " + quote(name));
  return *process;
}

Json present_process(const ProcessReport& report) {
  const ProcessStatus& status = report.status;
  Json shown{{"id", process_name(status.id)},
             {"argv", status.argv},
             {"terminal", status.terminal},
             {"running", status.running},
             {"exit_code", status.running ? Json() : Json(status.exit_code)},
             {"signal", status.signal == 0 ? Json() : Json(status.signal)},
             {"timed_out", report.timed_out},
             {"stdout_bytes", status.stdout_bytes},
             {"stderr_bytes", status.stderr_bytes}};
  add_shortcomings(shown, report.shortcomings);
  return shown;
}

struct ExecCall {
  Launch launch;
  std::string input;
  Encoding encoding = Encoding::text;
};

ExecCall read_exec(const Call& call) {
  const Field body = call.body({"argv", "stdin", "env", "cwd", "timeout", "encoding", "merge_stderr"});
  ExecCall asked;
  asked.launch = read_launch(body);
  if (body["encoding"].choice({"text", "base64"}) == "base64") asked.encoding = Encoding::base64;
  asked.input = body["stdin"].bytes(Call::max_body_bytes).value_or("");
  if (asked.encoding == Encoding::base64) {
    auto decoded = from_base64(asked.input);
    if (!decoded) body["stdin"].fail("must be padded base64, as `encoding` says");
    asked.input = std::move(*decoded);
  }
  return asked;
}

Task<Response> post_exec(const Call* call) {
  ExecCall asked = read_exec(*call);
  ExecResult result = co_await exec(call->run().working(), std::move(asked.launch), std::move(asked.input));
  co_return exec_answer(*call, std::move(result), asked.encoding);
}

Response post_process(const Call& call) {
  const Field body = call.body({"argv", "env", "cwd", "timeout", "merge_stderr", "terminal", "foreground", "overflow"});
  Launch launch = read_launch(body);
  launch.foreground = body["foreground"].boolean().value_or(false);
  launch.command.drop_output = body["overflow"].choice({"wait", "drop"}) == "drop";
  if (const Field terminal = body["terminal"]) {
    terminal.only({"rows", "columns"});
    launch.command.rows = terminal["rows"] ? read_extent(terminal["rows"]) : 24;
    launch.command.columns = terminal["columns"] ? read_extent(terminal["columns"]) : 80;
  }
  const ProcessReport report = start_process(call.run().working(), launch);
  Response response = json_response(present_process(report), 201);
  response.headers["location"] = "/v1/runs/" + call.run().id() + "/processes/" + process_name(report.status.id);
  return response;
}

Response get_processes(const Call& call) {
  return page_response(Page<ProcessReport>{list_processes(call.run().readable())}, present_process);
}

Task<Response> get_process(const Call* call) {
  const ReadableSandbox sandbox = call->run().readable();
  const ProcessId process = process_of(*call);
  if (!call->flag("wait", false)) co_return json_response(present_process(inspect_process(sandbox, process)));
  const ProcessReport report = co_await await_process(sandbox, process, call->request.stop);
  co_return json_response(present_process(report));
}

Task<Response> remove_process(const Call* call) {
  const WorkingSandbox sandbox = call->run().working();
  co_await delete_process(sandbox, process_of(*call), call->request.stop);
  co_return no_content();
}

Response remove_processes(const Call& call) {
  kill_processes(call.run().readable());
  return no_content();
}

template <Channel channel>
Response get_output(const Call& call) {
  const ReadableSandbox sandbox = call.run().readable();
  const OutputRequest request{process_of(call), channel, static_cast<std::uint64_t>(call.number("offset", 0)),
                              call.flag("follow", false),
                              static_cast<std::uint64_t>(call.number("limit", 0, call.text("limit") ? 1 : 0))};
  return stream_response(read_output(sandbox, request, call.request.stop), "application/octet-stream");
}

template <Channel channel>
Response delete_output(const Call& call) {
  const WorkingSandbox sandbox = call.run().working();
  close_output(sandbox, process_of(call), channel);
  return no_content();
}

Task<Response> post_input(const Call* call) {
  const WorkingSandbox sandbox = call->run().working();
  const ProcessId process = process_of(*call);
  std::optional<std::uint64_t> offset;
  if (call->text("offset")) offset = static_cast<std::uint64_t>(call->number("offset", 0));
  co_await write_input(sandbox, process, offset, call->request.body, call->request.stop);
  co_return no_content();
}

Response delete_input(const Call& call) {
  const WorkingSandbox sandbox = call.run().working();
  close_input(sandbox, process_of(call));
  return no_content();
}

int read_signal(const Field& field) {
  if (!field.is_text()) return static_cast<int>(field.required(field.integer(1, 64)));
  const std::string name = lower(field.required(field.text()));
  for (int number = 1; number < 32; ++number) {
    const std::string known = lower(::sigabbrev_np(number));
    if (name == known || name == "sig" + known) return number;
  }
  field.fail("must be a signal's number, or its name such as TERM");
}

Response post_signal(const Call& call) {
  const int number = read_signal(call.body({"signal"})["signal"]);
  const WorkingSandbox sandbox = call.run().working();
  signal_process(sandbox, process_of(call), number);
  return no_content();
}

Response post_resize(const Call& call) {
  const Field body = call.body({"rows", "columns"});
  const std::uint16_t rows = read_extent(body["rows"]);
  const std::uint16_t columns = read_extent(body["columns"]);
  const WorkingSandbox sandbox = call.run().working();
  resize_terminal(sandbox, process_of(call), rows, columns);
  return no_content();
}

}  // namespace

std::vector<Route> process_routes() {
  const std::vector<std::string_view> reading{"offset", "follow", "limit"};
  return {
      {"POST", "/v1/runs/{run}/exec", post_exec, {}, {.descriptors = 4}},
      {"POST", "/v1/runs/{run}/processes", post_process},
      {"GET", "/v1/runs/{run}/processes", get_processes},
      {"DELETE", "/v1/runs/{run}/processes", remove_processes, {}, {.urgent = true}},
      {"GET", "/v1/runs/{run}/processes/{process}", get_process, {"wait"}, {.descriptors = 2}},
      {"DELETE", "/v1/runs/{run}/processes/{process}", remove_process, {}, {.urgent = true}},
      {"GET", "/v1/runs/{run}/processes/{process}/stdout", get_output<Channel::out>, reading, {.descriptors = 2}},
      {"GET", "/v1/runs/{run}/processes/{process}/stderr", get_output<Channel::err>, reading, {.descriptors = 2}},
      {"DELETE", "/v1/runs/{run}/processes/{process}/stdout", delete_output<Channel::out>},
      {"DELETE", "/v1/runs/{run}/processes/{process}/stderr", delete_output<Channel::err>},
      {"POST",
       "/v1/runs/{run}/processes/{process}/stdin",
       post_input,
       {"offset"},
       {.descriptors = 2, .streams_body = true}},
      {"DELETE", "/v1/runs/{run}/processes/{process}/stdin", delete_input},
      {"POST", "/v1/runs/{run}/processes/{process}/signal", post_signal, {}, {.urgent = true}},
      {"POST", "/v1/runs/{run}/processes/{process}/resize", post_resize, {}, {.urgent = true}},
  };
}

}  // namespace sandmoat::host
