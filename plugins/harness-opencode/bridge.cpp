#include "bridge.hpp"

namespace sandmoat::opencode {
namespace {

constexpr std::string_view marker = "@sandmoat ";
constexpr std::size_t max_line = 8 * MiB;
constexpr std::size_t max_last_output = 1000;

Error broken(const std::string& problem) { return {code::sandbox_failed, "OpenCode " + problem}; }

// A report is one flat object. Nesting would let a short line cost much memory.
Json parse_report(std::string_view text) {
  const auto flat = [](int depth, Json::parse_event_t event, Json& /*parsed*/) {
    if (depth > 0 && (event == Json::parse_event_t::object_start || event == Json::parse_event_t::array_start)) {
      throw broken("sent a report that is nested");
    }
    return true;
  };
  Json report = Json::parse(text, flat, false);
  if (!report.is_object()) throw broken("sent a report that is not a JSON object");
  return report;
}

}  // namespace

std::string text_in(const Json& report, const char* name) {
  const auto found = report.find(name);
  return found != report.end() && found->is_string() ? found->get<std::string>() : "";
}

Error Bridge::exited(const std::stop_token& stop) {
  const ProcessStatus status = guest_.wait(process_, stop);
  if (status.signal == 9) {
    return broken(
        "was killed, by a process in the sandbox or by the memory limit; it needs about 600MiB of `--memory`");
  }
  if (status.exit_code == 127 && last_output_.ends_with("command not found")) {
    return broken(
        "is not installed. Run scripts/sandmoat, which installs it, or name it in `plugin.harness-opencode.binary`. On "
        "Kubernetes it must be in the template's image");
  }
  return broken("exited with status " + std::to_string(status.exit_code) +
                (last_output_.empty() ? "" : ": " + last_output_));
}

Error Bridge::silent() {
  kill();
  return broken("stopped answering for `plugin.harness-opencode.timeout`, and was ended");
}

void Bridge::send(const Json& order, const std::stop_token& stop) {
  const Timeout timeout(watchdog_, timeout_, stop);
  try {
    const std::string line = order.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
    if (!guest_.write_input(process_, line, timeout.token())) throw exited(timeout.token());
  } catch (const Error& error) {
    if (timeout.ran_out()) throw silent();
    if (error.code() == code::not_found) throw broken("has exited");
    throw;
  }
}

void Bridge::read_lines(const std::stop_token& stop, const std::function<bool(std::string_view)>& take) {
  Timeout timeout(watchdog_, timeout_, stop);
  try {
    const auto output = guest_.output(process_, Channel::out, offset_, timeout.token());
    std::string piece(64 * KiB, '\0');
    std::string pending;
    while (const std::size_t size = output->read(piece)) {
      std::size_t searched = pending.size();
      std::size_t start = 0;
      pending.append(piece, 0, size);
      for (std::size_t end = 0; (end = pending.find('\n', searched)) != std::string::npos; searched = start = end + 1) {
        const std::string_view line = std::string_view(pending).substr(start, end - start);
        offset_ += line.size() + 1;
        if (!line.empty() && !line.starts_with(marker)) {
          last_output_.append(last_output_.empty() ? "" : " ").append(line.substr(0, max_last_output));
          last_output_.erase(0, last_output_.size() - std::min(last_output_.size(), max_last_output));
        }
        timeout.pause();
        if (!take(line)) return;
        timeout.restart();
      }
      pending.erase(0, start);
      if (pending.size() > max_line) throw broken("printed a line of over 8MiB");
    }
    throw exited(timeout.token());
  } catch (const Error&) {
    if (timeout.ran_out()) throw silent();
    throw;
  }
}

void Bridge::receive(const std::stop_token& stop, const std::function<bool(const Json&)>& take) {
  read_lines(stop, [&](std::string_view line) {
    return !line.starts_with(marker) || take(parse_report(line.substr(marker.size())));
  });
}

void Bridge::await_line(std::string_view text, const std::stop_token& stop) {
  read_lines(stop, [&](std::string_view line) { return line.find(text) == std::string_view::npos; });
  last_output_.clear();
}

}  // namespace sandmoat::opencode
