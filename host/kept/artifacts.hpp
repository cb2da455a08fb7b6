#pragma once

#include "host/kept/kept.hpp"
#include "protocol/tree/entry.hpp"

/// The artifacts of a run that has ended, as a tar file of what its folder `out` held. Every call may block.
namespace sandmoat::host {

inline constexpr const char* artifacts_kind = "artifacts";
inline constexpr const char* artifacts_folder = "out";

/// `folder` gives that folder and then its entries. `item` needs its project, run and expiry. Nothing is kept if the
/// folder is empty, or if the run's artifacts are kept already.
void keep_artifacts_in(Kept& kept, KeptRecord item, std::unique_ptr<tree::Source> folder,
                       const std::function<core::Note(const KeptRecord&)>& announce);

/// Gives what has this path in the workspace and then its entries, as a guest would have. Throws `not_found`.
std::unique_ptr<tree::Source> open_kept_artifacts(Kept& kept, const KeptRecord& item, const std::string& path,
                                                  const std::stop_token& stop);

}  // namespace sandmoat::host
