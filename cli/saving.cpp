#include "cli/saving.hpp"

#include "cli/progress.hpp"
#include "cli/records.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"

namespace sandmoat::cli {

bool report_skipped(const Json& snapshot) {
  const Json& files = snapshot.at("skipped").at("files");
  for (const Json& file : files)
    say("not in the snapshot: " + plain(file.at("path")) + ": " + plain(file.at("reason")));
  const auto more = snapshot.at("skipped").at("count").get<std::size_t>() - files.size();
  if (more > 0) say("and " + std::to_string(more) + " more");
  return files.empty();
}

bool await_save(const Client& client, const Json& run) {
  if (run.value("save", Json()).is_null()) return true;
  Json snapshot;
  try {
    const Progress progress("saving the snapshot");
    snapshot = client.call("GET", run_path(run.at("id")) + "/snapshot");
  } catch (const Error& error) {
    say(error.what());
    return false;
  }
  say("saved " + plain(snapshot.at("name")) + " as " + plain(snapshot.at("id")) + ", " +
      format_size(snapshot.at("size")));
  return report_skipped(snapshot);
}

}  // namespace sandmoat::cli
