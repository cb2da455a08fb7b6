#include <csignal>

#include <sandmoat/agent_process.hpp>
#include <sandmoat/grants.hpp>

namespace sandmoat {

BackgroundJob::BackgroundJob(WorkerPool& pool, std::function<void(const std::stop_token&)> job) {
  // Each job belongs to a run, and the server shares those fairly between projects, so one owner will do.
  pool.post("", [state = state_, job = std::move(job)] {
    const std::scoped_lock lock(state->running);
    if (!state->cancelled.stop_requested()) job(state->cancelled.get_token());
  });
}

BackgroundJob::~BackgroundJob() {
  state_->cancelled.request_stop();
  const std::scoped_lock wait_for_the_job(state_->running);
}

Error AgentProcess::exited(const std::stop_token& stop) {
  const ProcessStatus status = guest_.wait(id_, stop);
  if (status.signal == SIGKILL) {
    return kind_.broken("was killed, by a process in the sandbox or by the memory limit" + kind_.memory_advice);
  }
  if (last_words) note_output(last_words());
  if (status.exit_code == 127 && last_output_.ends_with("not found")) {
    return kind_.broken("is not installed. " + kind_.install_advice);
  }
  return kind_.broken("exited with status " + std::to_string(status.exit_code) +
                      (last_output_.empty() ? "" : ": " + last_output_));
}

Error AgentProcess::silent() {
  kill();
  return kind_.broken("stopped answering for " + kind_.timeout_key + ", and was ended");
}

void AgentProcess::note_output(std::string_view text) {
  constexpr std::size_t most = 1000;
  if (text.empty()) return;
  last_output_.append(last_output_.empty() ? "" : " ").append(text.substr(0, most));
  last_output_.erase(0, last_output_.size() - std::min(last_output_.size(), most));
}

void AgentProcess::write_line(const std::string& line, const std::stop_token& stop) {
  const Timeout timeout(kind_.watchdog, timeout_, stop);
  try {
    if (!guest_.write_input(id_, line + "\n", timeout.token())) throw exited(timeout.token());
  } catch (const Error& error) {
    if (timeout.ran_out()) throw silent();
    if (error.code() == code::not_found) throw kind_.broken("has exited");
    throw;
  }
}

void AgentProcess::read_lines(const std::stop_token& stop, const std::function<bool(std::string_view)>& take) {
  Timeout timeout(kind_.watchdog, timeout_, stop);
  try {
    const auto output = guest_.output(id_, Channel::out, offset_, timeout.token());
    std::string piece(64 * KiB, '\0');
    std::string pending;
    while (const std::size_t size = output->read(piece)) {
      std::size_t searched = pending.size();
      std::size_t start = 0;
      pending.append(piece, 0, size);
      for (std::size_t end = 0; (end = pending.find('\n', searched)) != std::string::npos; searched = start = end + 1) {
        const std::string_view line = std::string_view(pending).substr(start, end - start);
        offset_ += line.size() + 1;
        timeout.pause();
        if (!take(line)) return;
        timeout.restart();
      }
      pending.erase(0, start);
      if (pending.size() > kind_.max_line) {
        throw kind_.broken("printed a line of over " + std::to_string(kind_.max_line / MiB) + "MiB");
      }
    }
    throw exited(timeout.token());
  } catch (const Error&) {
    if (timeout.ran_out()) throw silent();
    throw;
  }
}

// Nothing reads from the agent while an approval is awaited, so nothing else would notice that it has exited. If no
// thread is free, that is noticed at the next exchange with it.
Permission AgentProcess::ask(TurnListener& listener, ToolCall call) {
  std::stop_source gone;
  call.withdrawn = gone.get_token();
  const BackgroundJob watch(kind_.exit_watches, [&](const std::stop_token& cancelled) {
    try {
      guest_.wait(id_, cancelled);
    } catch (const std::exception&) {
      if (cancelled.stop_requested()) return;
    }
    gone.request_stop();
  });
  return listener.tool_started(call);
}

std::vector<std::string> connector_names(const ServiceGrants& services) {
  std::vector<std::string> names;
  if (const ServiceGrant* grant = find_grant(services, "connectors")) {
    for (const Upstream& upstream : grant->upstreams) names.push_back(upstream.name);
  }
  return names;
}

}  // namespace sandmoat
