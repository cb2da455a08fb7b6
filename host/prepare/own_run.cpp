#include "host/prepare/own_run.hpp"

#include <set>

#include <sandmoat/text.hpp>

#include "core/events.hpp"
#include "host/input/both_ends.hpp"
#include "host/input/quantity.hpp"
#include "protocol/wire/mask.hpp"
#include "protocol/wire/printable.hpp"

namespace sandmoat::host {
namespace {

constexpr std::size_t max_shown_output = 8 * KiB;
constexpr std::size_t max_progress_line = 1000;
constexpr std::size_t max_named_hosts = 20;

// Passes on each whole line of an output, cut to a length.
class LineSplitter {
 public:
  explicit LineSplitter(const ProgressLine& take) : take_(take) {}

  void add(std::string_view piece) {
    for (const char c : piece) {
      if (c == '\n' || c == '\r') {
        finish();
      } else if (line_.size() < max_progress_line) {
        line_ += c;
      }
    }
  }
  void finish() {
    if (!line_.empty() && take_) take_(wire::printable(wire::masked(line_)));
    line_.clear();
  }

 private:
  const ProgressLine& take_;
  std::string line_;
};

core::RunRequest own_request(const std::string& template_name, core::OwnSandbox sandbox) {
  constexpr std::array tasks{"run the setup", "share what the setup left", "build the image"};
  const core::Template& base = sandbox.base;
  core::Template bare{.image = base.image, .env = base.env, .limits = base.limits, .placement = base.placement};
  bare.allow = base.setup.allow;
  bare.mounts = base.setup.mounts;
  bare.path = base.path;
  bare.limits.deadline = base.setup.timeout + 2 * core::restore_limit;  // Files go in before its work, and out after.
  sandbox.base = std::move(bare);
  core::RunRequest request{.template_name = template_name, .task = tasks.at(static_cast<std::size_t>(sandbox.use))};
  request.actor = core::host_actor;
  request.own = std::move(sandbox);
  return request;
}

}  // namespace

OwnRun::OwnRun(Parts parts, const std::string& template_name, const core::OwnSandbox& sandbox, std::stop_token stop)
    : parts_(std::move(parts)),
      stop_(std::move(stop)),
      timeout_(sandbox.base.setup.timeout),
      record_(parts_.runs.create(own_request(template_name, sandbox))),
      ending_([this] { end(); }),
      use_(sandbox.use) {
  await_start();
  in_use_ = parts_.runs.use(record_.id);
  guest_ = parts_.guest_of(record_.sandbox);
  if (!guest_) throw Error(code::sandbox_failed, "the sandbox is gone");
  finish_by_ = parts_.host.now() + timeout_;
}

OwnRun::~OwnRun() = default;

void OwnRun::await_start() {
  const auto settled = std::make_shared<Signal>();
  parts_.runs.when_started(record_.id, [settled] { settled->notify(); });
  if (!block_on(settled->wait(forever, stop_))) throw Error(code::unavailable, "the host is stopping");
  record_ = parts_.runs.started(record_.id);
}

void OwnRun::end() {
  core::attempt(parts_.host, record_.id, [this] { parts_.runs.end(record_.id, end_with_); });
}

void OwnRun::execute(const std::string& what, Command command, const ProgressLine& progress) {
  command.merge_stderr = true;
  BothEndsBuffer output(max_shown_output);
  std::string problem;
  try {
    const ProcessId process = guest_->next_id();
    guest_->start(process, command, std::max(finish_by_ - parts_.host.now(), Duration(1)));
    guest_->close_input(process);
    LineSplitter lines(progress);
    for_each_piece(*guest_->output(process, Channel::out, 0, stop_), [&](std::string_view piece) {
      output.add(piece);
      lines.add(piece);
    });
    lines.finish();
    const wire::Process last = block_on(guest_->final_report(process, stop_));
    guest_->forget(process);
    if (last.status.exit_code == 0 && !last.timed_out) return;
    problem = last.timed_out ? "did not end within the `setup_timeout` of " + format_duration(timeout_)
                             : "ended with status " + std::to_string(last.status.exit_code);
    problem += causes(last);
  } catch (const Error& error) {
    const auto run = parts_.runs.find(record_.id);
    problem = "was cut short: " + (run && run->ending ? run->ending->detail : error.what());
  }
  const std::string shown = wire::printable(wire::masked(trim(std::move(output).finish().bytes)), true);
  end_with_.detail = what + " " + problem + (shown.empty() ? ". It printed nothing" : ". Its output:\n" + shown);
  end_with_.code = code::sandbox_failed;
  throw Error(end_with_.code, end_with_.detail);
}

std::string OwnRun::refused_hosts() const {
  std::set<std::string> hosts;
  const EventQuery refusals{.run = record_.id, .types = {std::string(core::EgressDenied::type)}};
  core::attempt(parts_.host, record_.id, [&] {
    for (const Event& event : parts_.store.runs().events(refusals).events) {
      if (hosts.size() < max_named_hosts) hosts.insert(wire::printable(core::destination_of(event).text()));
    }
  });
  return join({hosts.begin(), hosts.end()}, ", ");
}

std::string OwnRun::causes(const wire::Process& last) const {
  std::string text;
  if (last.saw_memory_kill) text += ". It reached the template's `memory`";
  if (last.filled_disk) {
    text += use_ == SandboxUse::build_image ? ". It reached the template's `build_disk`"
                                            : ". It reached the template's `disk`";
  }
  if (const std::string hosts = refused_hosts(); !hosts.empty()) {
    text += ". It was refused " + hosts + ", which `setup_allow` can grant";
  }
  return text;
}

}  // namespace sandmoat::host
