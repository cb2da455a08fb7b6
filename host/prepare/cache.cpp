#include "host/prepare/cache.hpp"

namespace sandmoat::host {
namespace {

using User = CachedItem::User;

// By the names of images and the ids of results.
std::map<std::string, User> users_in(const TemplateCache& cache) {
  std::map<std::string, User> users;
  for (const auto& [name, base] : cache.policy.templates) {
    // A template whose image cannot be read uses nothing.
    core::error_from([&] {
      const Preparer::Cached cached = cache.preparer.cached_for(base);
      users[cached.image] = users[cached.setup] = User::template_alone;
    });
  }
  for (KeptQuery query{.kind = snapshot_kind, .limit = 1000};;) {
    const std::vector<KeptRecord> page = cache.kept.list(query);
    if (page.empty()) return users;
    for (const KeptRecord& record : page) users[snapshot_in(record).image] = User::snapshot;
    query.before = page.back().position;
  }
}

std::vector<CacheEntry> entries_of(Cache* cache) {
  return cache == nullptr ? std::vector<CacheEntry>() : cache->list();
}

}  // namespace

std::vector<CachedItem> TemplateCache::list() const {
  std::map<std::string, User> users = users_in(*this);
  std::vector<CachedItem> items;
  for (const CacheEntry& image : entries_of(offered_by<ImageCache>(runtime))) {
    const User unless_in_use = image.replaced ? User::nothing : users[image.name];
    items.push_back({CachedItem::Kind::image, image.id, image.name, image.size, image.used_at,
                     image.in_use ? User::sandbox : unless_in_use});
  }
  const std::vector<CacheEntry> layers = entries_of(offered_by<LayerCache>(runtime));
  for (const Snapshot& result : preparer.setups().list()) {
    const KeptRecord& record = result.record;
    CachedItem item{CachedItem::Kind::setup, record.id,       result.template_name, record.size,
                    record.created_at,       users[record.id]};
    if (const auto layer = std::ranges::find(layers, record.id, &CacheEntry::name); layer != layers.end()) {
      item.size += result.data_size;
      item.used_at = layer->used_at;
      if (layer->in_use) item.user = User::sandbox;
    }
    items.push_back(std::move(item));
  }
  return items;
}

std::vector<CachedItem> TemplateCache::prune(bool all) const {
  const auto remove = [this](const CachedItem& item) {
    if (item.kind == CachedItem::Kind::image) return offered_by<ImageCache>(runtime)->remove(item.id);
    const auto record = kept.find({.id = item.id});
    return record && kept.remove(*record);
  };
  std::vector<CachedItem> removed;
  for (CachedItem& item : list()) {
    if (item.user <= (all ? User::template_alone : User::nothing) && remove(item)) removed.push_back(std::move(item));
  }
  preparer.setups().drop_stale_layers();
  return removed;
}

}  // namespace sandmoat::host
