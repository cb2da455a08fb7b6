#pragma once

#include "host/prepare/preparer.hpp"

namespace sandmoat::host {

/// An image that the runtime keeps on this machine, or what a `setup` left.
struct CachedItem {
  enum class Kind : std::uint8_t { image, setup };
  enum class User : std::uint8_t { nothing, template_alone, snapshot, sandbox };  ///< Each outranks the one before.

  Kind kind = Kind::image;
  std::string id;
  std::string name;
  std::int64_t size = 0;
  Time used_at;
  User user = User::nothing;
};

/// All that is cached for templates, for the operator to look at and to thin out. Every call may block.
struct TemplateCache {
  Preparer& preparer;
  Runtime& runtime;
  Kept& kept;
  const core::Policy& policy;

  [[nodiscard]] std::vector<CachedItem> list() const;

  /// Removes what nothing uses, and returns that. With `all`, it also removes what only a template names.
  [[nodiscard]] std::vector<CachedItem> prune(bool all) const;
};

}  // namespace sandmoat::host
