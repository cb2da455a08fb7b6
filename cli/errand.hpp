#pragma once

#include <csignal>

#include "cli/attach.hpp"
#include "cli/changes/changes.hpp"
#include "cli/changes/commits.hpp"

namespace sandmoat::host::cli {

inline constexpr int status_killed = 128 + SIGKILL;

/// Ends a run that this command made, however the command ends.
class OwnedRun : public Interface {
 public:
  OwnedRun(const Client& client, const Json& request) : client_(client) {
    const Progress progress("starting the sandbox");
    record_ = client.call("POST", "/v1/runs", request);
  }
  ~OwnedRun() override {
    try {
      if (!kept_) client_.call("DELETE", run_path(id()));
    } catch (const std::exception& error) {
      say(std::string("cannot end the run: ") + error.what());
    }
  }

  [[nodiscard]] std::string id() const { return record_.at("id"); }
  [[nodiscard]] std::string harness() const { return record_.at("harness"); }
  const Json& keep() {
    kept_ = true;
    return record_;
  }
  /// Leaves a server's run alive, since its results could not be saved, and says how to get them.
  void keep_for_results();

 private:
  const Client& client_;
  Json record_;
  bool kept_ = false;
};

/// Does `close` when it is destroyed, or just before a repeated signal ends the program without unwinding.
class OnAnyExit : public Interface {
 public:
  OnAnyExit(Interruption& interruption, std::function<void()> close);
  ~OnAnyExit() override;

 private:
  Interruption& interruption_;
  std::function<void()> close_;
  std::once_flag closed_;
  std::mutex mutex_;
  Signals::Handler next_;
};

/// What `run` and `agent` have in common: files go in, work is done, and the results come out however that ends.
/// Make it before the `Client`. It checks the flags, so that a wrong one costs no work.
class Errand {
 public:
  explicit Errand(const Options& options);

  /// Makes the run, does `work` in it, saves the results and ends it. Returns the exit status.
  int carry_out(const Client& client, const std::function<int(const std::string& run)>& work);
  void copy_inputs(const Client& client, const std::string& run);

  [[nodiscard]] bool wants_results() const { return output_ || changes_.wanted() || commits_.wanted(); }

  Json request;
  Interruption interruption;
  std::string harness;

 private:
  void name_leftovers(const Client& client, const std::string& run);

  std::vector<Input> inputs_;
  Fd output_;
  Changes changes_;
  Commits commits_;
  bool copied_ = false;
  OnAnyExit on_exit_;
};

/// A line for each limit that a run has reached, unless it had done so `earlier` and `process` did not meet it again.
std::vector<std::string> limit_lines(const Json& run, const Json& earlier, const Json& process = Json::object());
/// The names of the processes that a finished one has left behind. Empty if there are none.
std::string left_running(const Json& process);
/// What to tell the user about a limit that a run reached.
std::string limit_line(const std::string& limit, const Json& limits);

/// Says why a run ended beneath its work, and returns the exit status for that.
int report_ending(const Json& run);

/// The run's record, and if it `broke`, once that has its end or a few seconds have passed. A sandbox's connections
/// break a moment before its run has ended, and Kubernetes takes seconds to say why.
Json settled_run(const Client& client, const std::string& id, bool broke);

}  // namespace sandmoat::host::cli
