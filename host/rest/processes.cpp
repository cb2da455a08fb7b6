#include <csignal>
#include <future>

#include <sandmoat/base64.hpp>
#include <sandmoat/streams.hpp>

#include "host/input/both_ends.hpp"
#include "host/input/shapes.hpp"
#include "host/input/text.hpp"
#include "host/rest/call.hpp"

namespace sandmoat::host {
namespace {

constexpr std::size_t max_exec_output = 8 * MiB;
constexpr std::size_t max_argv_bytes = 1 * MiB;

Launch read_launch(const Field& body, const Call& call) {
  // Member by member: GCC 12 destroys a nested initializer twice if one that follows it throws.
  Launch launch;
  launch.command.argv = body["argv"].texts(10'000, max_argument);
  launch.command.env = read_env(body["env"]);
  launch.command.cwd = body["cwd"].text().value_or("");
  launch.command.merge_stderr = body["merge_stderr"].boolean().value_or(false);
  launch.timeout = body["timeout"].duration(Duration(1), core::longest_life);
  launch.actor = call.caller.actor;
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
  const auto number = name.starts_with('p') ? whole_number(name.substr(1)) : std::nullopt;
  if (!number) throw Error(code::not_found, "the run has no process " + quote(name));
  return static_cast<ProcessId>(*number);
}

// What may make a command's results less than whole. A member that would be empty is left out.
Json shortcomings(const wire::Process& report, const Call& call, const Call::Inside& inside) {
  Json members = Json::object();
  if (report.saw_memory_kill) {
    const Usage usage = call.engine.usage(inside.run.sandbox).value_or(Usage());
    for (const std::string& limit : usage.limits_reached) {
      if (limit == "memory" || limit == "machine_memory") members["limits_reached"].push_back(limit);
    }
  }
  if (report.filled_disk) members["limits_reached"].push_back("disk");
  if (!report.left_running.empty()) members["left_running"] = report.left_running;
  if (report.unfinished) members["unfinished"] = true;
  return members;
}

Json present_process(const wire::Process& report, const Call& call, const Call::Inside& inside) {
  const ProcessStatus& status = report.status;
  Json shown{{"id", process_name(status.id)},
             {"argv", status.argv},
             {"terminal", status.terminal},
             {"running", status.running},
             {"exit_code", status.running ? Json() : Json(status.exit_code)},
             {"signal", status.signal == 0 ? Json() : Json(status.signal)},
             {"timed_out", inside.workload->commands->timed_out(status.id)},
             {"stdout_bytes", status.stdout_bytes},
             {"stderr_bytes", status.stderr_bytes}};
  shown.update(shortcomings(report, call, inside));
  return shown;
}

BothEnds capture(GuestClient& guest, ProcessId process, Channel channel) {
  return both_ends(*guest.output(process, channel, 0, {}), max_exec_output);
}

// It runs to its end even if the caller hangs up, so it watches no stop token.
HttpResponse exec(const Call& call) {
  const Field body = call.body({"argv", "stdin", "env", "cwd", "timeout", "encoding", "merge_stderr"});
  Launch launch = read_launch(body, call);
  launch.foreground = true;
  const bool base64 = body["encoding"].choice({"text", "base64"}) == "base64";
  std::string input = body["stdin"].bytes(Call::max_body_mebibytes * MiB).value_or("");
  if (base64) {
    auto decoded = from_base64(input);
    if (!decoded) body["stdin"].fail("must be padded base64, as `encoding` says");
    input = std::move(*decoded);
  }

  const Call::Inside inside = call.working();
  GuestClient& guest = inside.guest();
  const ProcessId process = inside.workload->commands->launch(launch).status.id;
  call.took_effect = true;
  const auto feed = [&] {
    if (!input.empty()) guest.write_input(process, input, {});
    guest.close_input(process);
  };
  // A pipe takes a short input whether or not the process reads it.
  auto feeding = std::async(input.size() > PIPE_BUF ? std::launch::async : std::launch::deferred, feed);
  if (input.size() <= PIPE_BUF) feeding.wait();
  auto errors = std::async(std::launch::async, capture, std::ref(guest), process, Channel::err);
  const BothEnds out = capture(guest, process, Channel::out);
  const BothEnds err = errors.get();
  feeding.get();
  const wire::Process report = inside.workload->commands->wait(process, {});
  const ProcessStatus& status = report.status;
  guest.forget(process);

  const bool past_deadline = status.signal == SIGKILL && system_now() >= call.run().expires_at;
  Json result{{"exit_code", status.exit_code},
              {"stdout", base64 ? to_base64(out.bytes) : out.bytes},
              {"stderr", base64 ? to_base64(err.bytes) : err.bytes},
              {"timed_out", past_deadline || inside.workload->commands->timed_out(process)},
              {"truncated", out.truncated || err.truncated}};
  result.update(shortcomings(report, call, inside));
  return json_response(result);
}

HttpResponse start_process(const Call& call) {
  const Field body = call.body({"argv", "env", "cwd", "timeout", "merge_stderr", "terminal", "foreground", "overflow"});
  Launch launch = read_launch(body, call);
  launch.foreground = body["foreground"].boolean().value_or(false);
  launch.command.drop_output = body["overflow"].choice({"wait", "drop"}) == "drop";
  if (const Field terminal = body["terminal"]) {
    terminal.only({"rows", "columns"});
    launch.command.rows = terminal["rows"] ? read_extent(terminal["rows"]) : 24;
    launch.command.columns = terminal["columns"] ? read_extent(terminal["columns"]) : 80;
  }
  const Call::Inside inside = call.working();
  const wire::Process report = inside.workload->commands->launch(launch);
  HttpResponse response = json_response(present_process(report, call, inside), 201);
  response.headers["location"] = "/v1/runs/" + inside.run.id + "/processes/" + process_name(report.status.id);
  return response;
}

HttpResponse list_processes(const Call& call) {
  const Call::Inside inside = call.readable();
  Json items = Json::array();
  for (const wire::Process& report : inside.guest().reports()) items.push_back(present_process(report, call, inside));
  return list_response(std::move(items));
}

HttpResponse get_process(const Call& call) {
  const Call::Inside inside = call.readable();
  const ProcessId process = process_of(call);
  const bool wait = call.flag("wait", false);
  return json_response(present_process(
      wait ? inside.workload->commands->wait(process, call.request.stop) : inside.guest().report(process), call,
      inside));
}

HttpResponse delete_process(const Call& call) {
  const Call::Inside inside = call.working();
  const ProcessId process = process_of(call);
  inside.guest().signal(process, SIGKILL);
  inside.workload->commands->wait(process, call.request.stop, core::record_wait);
  inside.guest().forget(process);
  return no_content();
}

template <Channel channel>
HttpResponse read_output(const Call& call) {
  const Call::Inside inside = call.readable();
  const wire::Read request{process_of(call), channel, static_cast<std::uint64_t>(call.number("offset", 0)),
                           call.flag("follow", false),
                           static_cast<std::uint64_t>(call.number("limit", 0, call.text("limit") ? 1 : 0))};
  return stream_response(inside.guest().output(request, call.request.stop), "application/octet-stream");
}

template <Channel channel>
HttpResponse close_output(const Call& call) {
  call.working().guest().close_output(process_of(call), channel);
  return no_content();
}

HttpResponse kill_processes(const Call& call) {
  const Call::Inside inside = call.readable();
  inside.guest().halt(false);
  call.engine.runs().try_record(inside.run.id,
                                {"command.signalled", {{"process", nullptr}, {"signal", SIGKILL}}, call.caller.actor});
  return no_content();
}

HttpResponse write_input(const Call& call) {
  const Call::Inside inside = call.working();
  const ProcessId process = process_of(call);
  const bool placed = call.text("offset").has_value();
  auto offset = static_cast<std::uint64_t>(call.number("offset", 0));
  if (call.request.body == nullptr) return no_content();
  for_each_piece(*call.request.body, [&](std::string_view piece) {
    call.took_effect = true;
    const std::uint64_t place = placed ? std::exchange(offset, offset + piece.size()) : wire::Input::at_the_end;
    if (!inside.guest().write_input_at(process, place, piece, call.request.stop)) {
      throw Error(code::conflict, "the process's input is closed");
    }
  });
  return no_content();
}

HttpResponse close_input(const Call& call) {
  call.working().guest().close_input(process_of(call));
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

HttpResponse signal_process(const Call& call) {
  const int number = read_signal(call.body({"signal"})["signal"]);
  const Call::Inside inside = call.working();
  const ProcessId process = process_of(call);
  inside.guest().signal(process, number);
  call.engine.runs().try_record(
      inside.run.id,
      {"command.signalled", {{"process", process_name(process)}, {"signal", number}}, call.caller.actor});
  return no_content();
}

HttpResponse resize_terminal(const Call& call) {
  const Field body = call.body({"rows", "columns"});
  const std::uint16_t rows = read_extent(body["rows"]);
  call.working().guest().resize(process_of(call), rows, read_extent(body["columns"]));
  return no_content();
}

}  // namespace

std::vector<Route> process_routes() {
  return {
      {"POST", "/v1/runs/{run}/exec", exec, {}, Route::waits},
      {"POST", "/v1/runs/{run}/processes", start_process},
      {"GET", "/v1/runs/{run}/processes", list_processes},
      {"DELETE", "/v1/runs/{run}/processes", kill_processes},
      {"GET", "/v1/runs/{run}/processes/{process}", get_process, {"wait"}, Route::waits},
      {"DELETE", "/v1/runs/{run}/processes/{process}", delete_process},
      {"GET",
       "/v1/runs/{run}/processes/{process}/stdout",
       read_output<Channel::out>,
       {"offset", "follow", "limit"},
       Route::waits},
      {"GET",
       "/v1/runs/{run}/processes/{process}/stderr",
       read_output<Channel::err>,
       {"offset", "follow", "limit"},
       Route::waits},
      {"DELETE", "/v1/runs/{run}/processes/{process}/stdout", close_output<Channel::out>},
      {"DELETE", "/v1/runs/{run}/processes/{process}/stderr", close_output<Channel::err>},
      {"POST", "/v1/runs/{run}/processes/{process}/stdin", write_input, {"offset"}, Route::waits},
      {"DELETE", "/v1/runs/{run}/processes/{process}/stdin", close_input},
      {"POST", "/v1/runs/{run}/processes/{process}/signal", signal_process, {}, Route::urgent},
      {"POST", "/v1/runs/{run}/processes/{process}/resize", resize_terminal, {}, Route::urgent},
  };
}

}  // namespace sandmoat::host
