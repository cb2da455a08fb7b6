#include "host/control/context.hpp"

namespace sandmoat::host {

Task<> RunContext::retry_write(std::function<void()> write) const {
  while (const std::optional<Error> failure = core::error_from(write)) {
    if (!core::is_transient(*failure) || !runs.goes_on(id)) throw Error(*failure);
    co_await sleep_for(std::chrono::milliseconds(250));
  }
}

Task<> RunContext::finish_work(core::Note note, bool begun, bool succeeded) const {
  if (begun) runs.finish_work(id, succeeded ? core::Outcome::succeeded : core::Outcome::failed);
  try {
    if (runs.goes_on(id)) {
      const std::function<void()> write = [this, &note] { runs.record_finish(id, note); };
      co_await retry_write(write);
      co_return;
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the journal logs why the note has to wait.
  }
  runs.try_record(id, note);
}

std::int64_t for_each_event(RunStore& store, EventQuery query, const std::function<void(const Event&)>& visit) {
  for (bool more = true; more;) {
    const EventPage page = store.events(query);
    for (const Event& event : page.events) visit(event);
    query.after = page.cursor;
    more = page.more;
  }
  return query.after;
}

}  // namespace sandmoat::host
