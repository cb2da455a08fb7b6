#include "cli/owned_run.hpp"

#include "cli/progress.hpp"
#include "cli/saving.hpp"
#include "cli/terminal.hpp"

namespace sandmoat::cli {

OwnedRun::OwnedRun(const Client& client, const Json& request) : client_(client) {
  {
    const Progress progress("starting the sandbox");
    record_ = client.call("POST", "/v1/runs", request);
  }
  std::ranges::for_each(record_.value("warnings", std::vector<std::string>()), say);
}

std::optional<Json> OwnedRun::end() {
  if (!std::exchange(owned_, false)) return std::nullopt;
  const bool saves = !record_.value("save", Json()).is_null();
  save_failed_ = saves;
  try {
    std::optional<Json> ended(std::in_place,
                              client_.call("DELETE", run_path(id()) + (saves && !prepared_ ? "?save=" : "")));
    if (saves && !prepared_) say("nothing was saved, since the run did not get all of its inputs");
    save_failed_ = saves && (!prepared_ || !await_save(client_, *ended));
    return ended;
  } catch (const std::exception& error) {
    say(std::string("cannot end the run: ") + error.what());
    return std::nullopt;
  }
}

void OwnedRun::keep_for_results() {
  if (client_.is_embedded()) return;
  try {
    if (!client_.call("GET", run_path(id()), {}, {}, RetryPolicy::brief).at("end_reason").is_null()) return;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the server is out of reach, and the run may well be alive.
  }
  owned_ = false;
  say("the run is left alive, so that its results are not lost. Fetch them with `sandmoat cp " + id() +
      ":PATH FOLDER`, and then end it with `sandmoat end " + id() + "`");
}

}  // namespace sandmoat::cli
