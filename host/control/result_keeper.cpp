#include "host/control/result_keeper.hpp"

#include "core/retention.hpp"
#include "host/kept/artifacts.hpp"

namespace sandmoat::host {

void ResultKeeper::store_output(bool last_try) {
  const Time expires_at = parts_.kept.host().now() + parts_.policy->retention.value_or(core::usual_retention);
  const auto failure = core::error_from([&] { output_.store(expires_at, last_try); });
  if (failure && !has_lost_output_.exchange(true)) note_loss(output_kind, *failure);
}

// That a download was sent does not prove that it arrived. A caller who ends the run after it does.
void ResultKeeper::keep_artifacts(const core::Run& run, GuestClient& guest) {
  const Duration life = parts_.policy->storage.keep_artifacts;
  const bool delivered = collected_ && run.ending && run.ending->reason == core::end_reason::requested;
  if (delivered || life == Duration() || run.embedded || !parts_.kept.is_available()) return;
  const Time expires_at = parts_.kept.host().now() + life;
  const auto failure = core::error_from([&] {
    const auto disk = static_cast<std::uint64_t>(run.resources.disk.value_or(run.resources.memory));
    keep_artifacts_in(parts_.kept, {.project = project_, .run = run_, .expires_at = expires_at},
                      guest.get({.path = artifacts_folder, .max_bytes = disk}, {}),
                      [&](const KeptRecord& item) { return note_of(ArtifactsKept{item.size, expires_at}); });
  });
  // The run may have deleted the folder.
  if (failure && failure->code() != code::not_found) note_loss(artifacts_kind, *failure);
}

void ResultKeeper::note_loss(const char* kind, const Error& cause) {
  parts_.kept.host().log(LogLevel::warning, run_ + ": its " + kind + " cannot be kept: " + cause.what());
  const auto ticket = parts_.journal.defer(project_, run_, note_of(ResultsLost{kind, cause.what()}));
  parts_.journal.await_stored(ticket, core::record_wait);
}

}  // namespace sandmoat::host
