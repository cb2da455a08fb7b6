#include "host/server/tasks.hpp"

namespace sandmoat::host {

void Tasks::post(core::Job job, const std::string& project, std::function<void()> task) {
  switch (job) {
    case core::Job::start:
      return workers_.post(Pool::starts, project, std::move(task));
    case core::Job::takeover:
      // Takeovers get a share apart from the project's starts, because a run's deadline may be waiting for one.
      return workers_.post(Pool::starts, project + "/takeovers", std::move(task));
    case core::Job::halt:
      return workers_.post(Pool::halts, project, std::move(task));
    case core::Job::record:
      return workers_.post(Pool::records, project, std::move(task));
    case core::Job::save:
      return workers_.post(Pool::transfers, project + "/saves", std::move(task));
    case core::Job::removal:
      return workers_.post(Pool::removals, project, std::move(task));
  }
}

}  // namespace sandmoat::host
