#include <sandmoat/base64.hpp>
#include <sandmoat/time.hpp>

#include "host/input/text.hpp"
#include "host/rest/call.hpp"
#include "host/rest/present.hpp"

namespace sandmoat::host {
namespace {

constexpr std::array stream_names{"stdout", "stderr"};

Json present_command(const CommandRecord& command, const std::optional<std::string>& encoding) {
  Json shown{{"id", process_name(command.start.process)},
             {"seq", command.seq},
             {"argv", command.start.argv},
             {"terminal", command.start.terminal},
             {"foreground", command.start.foreground},
             {"running", command.running},
             {"exit_code", command.end.exit_code ? Json(*command.end.exit_code) : Json()},
             {"timed_out", command.end.timed_out},
             {"error", or_null(command.end.error)},
             {"started_at", format_time(command.started_at)},
             {"ended_at", command.ended_at ? Json(format_time(*command.ended_at)) : Json()},
             {"stdout_bytes", command.end.stdout_bytes},
             {"stderr_bytes", command.end.stderr_bytes}};
  for (std::size_t channel = 0; encoding && channel < stream_names.size(); ++channel) {
    const StreamEnd& stream = command.output.at(channel);
    shown[stream_names.at(channel)] = encoding == "base64" ? to_base64(stream.bytes) : stream.bytes;
    shown[std::string(stream_names.at(channel)) + "_offset"] = stream.offset;
  }
  return shown;
}

Response list_commands(const Call& call) {
  const auto encoding = call.query_fields()["output"].choice({"text", "base64"});
  CommandQuery query{.page = call.page(), .with_output = encoding.has_value()};
  for (std::size_t channel = 0; channel < stream_names.size(); ++channel) {
    query.offsets.at(channel) =
        static_cast<std::uint64_t>(call.number(std::string(stream_names.at(channel)) + "_offset", 0));
  }
  if (const auto name = call.text("process")) {
    query.process = process_named(*name);
    if (!query.process) throw Error(code::invalid, quote(*name) + " is not the id of a process, such as p1");
  }
  return page_response(call.run().commands(query),
                       [&](const CommandRecord& command) { return present_command(command, encoding); });
}

Task<Response> delete_results(const Call* call) {
  co_await call->run().delete_results(call->request.stop);
  co_return no_content();
}

}  // namespace

std::vector<Route> result_routes() {
  return {
      {"GET",
       "/v1/runs/{run}/commands",
       list_commands,
       {"process", "output", "stdout_offset", "stderr_offset", "limit", "cursor"},
       {.served_by = ServedBy::driver_if_there, .descriptors = 2, .blocks = true}},
      {"DELETE",
       "/v1/runs/{run}/results",
       delete_results,
       {},
       {.served_by = ServedBy::any_host, .descriptors = 1, .blocks = true}},
  };
}

}  // namespace sandmoat::host
