#include "layers.hpp"

#include <sys/mman.h>
#include <sys/xattr.h>

#include "free_space.hpp"
#include "text.hpp"

namespace sandmoat::local {
namespace {

constexpr const char* draft_prefix = "draft-";

}  // namespace

// An overlay notes in such an attribute that a folder was deleted and made anew. Without it, that fails with EIO.
bool Layers::work_in_memory() {
  static const bool has_attributes = [] {
    const Fd file(::memfd_create("probe", MFD_CLOEXEC));
    return file && ::fsetxattr(file.get(), "user.sandmoat", "", 0, 0) == 0;
  }();
  return has_attributes;
}

// A layer is of no use once sandboxes have another uid.
std::string Layers::id_of(const std::string& layer) const { return layer + "_" + std::to_string(parts_.agents_uid()); }

std::vector<CacheEntry> Layers::list() {
  std::vector<CacheEntry> entries = folder_.list();
  for (CacheEntry& entry : entries) {
    entry.replaced = entry.replaced || entry.id.starts_with(draft_prefix);
    if (!entry.replaced) entry.name = entry.id.substr(0, entry.id.rfind('_'));
  }
  return entries;
}

bool Layers::remove(const std::string& id) {
  const auto path = folder_.take(id);
  if (path) parts_.remove_folder(*path);
  return path.has_value();
}

bool Layers::wants(const std::string& layer, std::int64_t size) {
  return parts_.enabled && !folder_.has(id_of(layer)) && free_space(parts_.state_dir).bytes >= size &&
         (work_in_memory() || parts_.volumes.has_room_for(size));
}

Fd Layers::add_to(Plan& plan, const SandboxSpec& spec) {
  if (spec.layer.empty() || !parts_.enabled) return {};
  std::string id = id_of(spec.layer);
  plan.fills_layer = spec.use == SandboxUse::fill_layer;
  if (plan.fills_layer) {
    const std::scoped_lock lock(mutex_);
    filling_[spec.name] = std::exchange(id, draft_prefix + spec.name);
    folder_.create();
    // The holder writes here as another user. The folder above keeps everybody else out.
    checked(::mkdir(folder_.path_of(id).c_str(), 0700), folder_.path_of(id));
    checked(::chmod(folder_.path_of(id).c_str(), 0777), folder_.path_of(id));
  }
  Fd lock = folder_.use(id);
  if (lock) plan.layer = folder_.path_of(id);
  return lock;
}

void Layers::commit(const std::string& sandbox) {
  std::unique_lock lock(mutex_);
  const auto filled = filling_.extract(sandbox);
  lock.unlock();
  const Fd draft = filled ? folder_.use(draft_prefix + sandbox) : Fd();
  if (!draft) throw Error(code::sandbox_failed, "the sandbox " + sandbox + " has filled no layer");
  const std::string path = folder_.path_of(filled.mapped());
  checked(::syncfs(draft.get()), path);
  checked(::rename(folder_.path_of(draft_prefix + sandbox).c_str(), path.c_str()), path);
}

void Layers::abandon(const std::string& sandbox) {
  {
    const std::scoped_lock lock(mutex_);
    filling_.erase(sandbox);
  }
  remove(draft_prefix + sandbox);
}

}  // namespace sandmoat::local
