#pragma once

#include <sandmoat/store.hpp>

#include "tools.hpp"

namespace sandmoat::conformance {

/// The time of the suites' records. It is long ago, so that a host which later uses the same store prunes what is left.
inline constexpr Time then{std::chrono::days(400)};

/// The epochs of a whole store or of an epoch store. Only a whole store has records of the runs that they belong to.
struct ExaminedEpochs {
  EpochStore& epochs;
  std::function<std::string()> start_run;  ///< Returns the id of a new run in the project "check".
  std::function<void(const std::string& run, Time at)> finish_run;
  std::function<void(Time before)> prune;
};

/// The promises that both kinds make about epochs.
void examine_epochs(Examiner& examiner, const ExaminedEpochs& examined);

}  // namespace sandmoat::conformance
