#pragma once

#include <sandmoat/cache.hpp>

#include "host/prepare/build_inputs.hpp"
#include "host/prepare/own_run.hpp"

namespace sandmoat::host {

/// One build of a template's Containerfile. All of buildah runs in a sandbox, because a Containerfile has many ways to
/// name a file, a variable or a host, and buildah would follow each with its own rights. The host only fetches the base
/// images, with the operator's logins, and unpacks the result as it does any other image.
struct ImageBuild {
  std::string template_name;
  const core::Template& base;
  const BuildInputs& inputs;
  std::string version;
  std::string scratch;  ///< An empty folder on the state folder's disk.

  void perform(const OwnRun::Parts& parts, ImageCache& images, const ProgressLine& steps, const ProgressLine& output,
               const std::stop_token& stop) const;
};

}  // namespace sandmoat::host
