#include "host/prepare/setups.hpp"

#include <sandmoat/descriptors.hpp>
#include <sandmoat/digest.hpp>
#include <sandmoat/streams.hpp>

#include "core/document.hpp"
#include "host/input/quantity.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

// A run that was admitted just before a result was replaced may still have to read it.
constexpr std::chrono::hours replaced_setup_life{1};

// The items that lie in one of a snapshot's two folders.
class OneRoot : public snapshot::Source {
 public:
  OneRoot(snapshot::Source& items, std::string_view root) : items_(items), root_(root) {}

  std::optional<snapshot::Item> next() override {
    while (auto item = items_.next()) {
      if (tree::within(item->path, root_)) {
        found_ = true;
        return item;
      }
      if (found_) break;
      for_each_piece(items_, [](std::string_view /*piece*/) {});
    }
    return std::nullopt;
  }

  std::size_t read(std::span<char> buffer) override { return items_.read(buffer); }

 private:
  snapshot::Source& items_;
  std::string_view root_;
  bool found_ = false;
};

std::string first_line_of(const std::string& script) {
  const std::string whole = wire::masked(trim(script));
  const std::string line = whole.substr(0, std::min<std::size_t>(whole.find('\n'), 100));
  return wire::printable(line) + (line.size() < whole.size() ? " ..." : "");
}

}  // namespace

std::string Setups::name_for(const core::Template& base, const std::string& image) const {
  // Without an image, sandboxes have the machine's programs, which a new release of its system replaces.
  const bool on_this_system = base.image.empty() && !parts_.running.host.sandboxes_are_remote();
  const std::string system = on_this_system ? read_file("/etc/os-release", 64 * KiB).value_or("") : "";
  Json parts = Json::array(
      {base.setup.scripts, core::document::write(base.setup.allow), Json(base.env), base.path, image, system});
  for (const Mount& mount : base.setup.mounts) parts.push_back(Json::array({mount.source, mount.destination}));
  return sha256_hex(to_text(parts)).substr(0, 32);
}

std::optional<Snapshot> Setups::find(const std::string& name, const std::optional<std::string>& image) const {
  parts_.kept.require_available();
  for (const KeptRecord& record : parts_.kept.list({.kind = setup_kind, .name = name})) {
    Snapshot result = snapshot_in(record);
    if (record.expires_at || (image && result.image != *image)) continue;
    const bool is_read = layers_ == nullptr || result.fills_workspace || !layers_->has(record.id);
    if (!is_read || parts_.kept.has_file(record)) return result;
  }
  return std::nullopt;
}

Snapshot Setups::get(const std::string& id) const {
  if (const auto record = parts_.kept.find({.id = id})) return snapshot_in(*record);
  throw Error(code::sandbox_failed, "what the template's `setup` left was removed a moment ago; start the run again");
}

Snapshot Setups::make(const std::string& name, const std::string& template_name, const core::OwnSandbox& sandbox,
                      const ProgressLine& steps, const ProgressLine& output, const std::stop_token& stop) {
  const std::string subject = "the setup of the template " + template_name;
  OwnRun run(parts_.running, template_name, sandbox, stop);
  for (const std::string& script : sandbox.base.setup.scripts) {
    steps("setting up the template " + template_name + ": " + first_line_of(script));
    run.execute(subject + ", at `" + first_line_of(script) + "`,", {.argv = {"sh", "-ec", script}}, output);
  }
  // A script such as `curl URL | sh` succeeds though it has done nothing.
  if (const std::string hosts = run.refused_hosts(); !hosts.empty()) {
    steps(subject + " succeeded, but it was refused " + hosts + ", which `setup_allow` can grant");
  }
  run.guest().halt(true);
  Snapshot wanted{.record = {.kind = setup_kind, .name = name, .run = run.record().id}};
  wanted.template_name = template_name + (parts_.config_file.empty() ? "" : " in " + parts_.config_file);
  if (!sandbox.base.image.empty()) wanted.template_name += " on " + sandbox.base.image;
  wanted.image = run.record().image;
  const Resources& resources = run.record().resources;
  const auto max_data = static_cast<std::uint64_t>(2 * resources.disk.value_or(resources.memory));
  Snapshot result =
      Snapshots(parts_.kept, parts_.policy).write(std::move(wanted), *run.guest().save(stop), max_data, {}, stop);
  if (!result.skipped.empty()) {
    parts_.kept.remove(result.record);
    throw Error(code::sandbox_failed, subject + " left " + result.skipped.front().path +
                                          ", which cannot be kept: " + result.skipped.front().reason);
  }
  core::attempt(parts_.running.host, subject, [&] {
    expire_earlier(result);
    drop_stale_layers();
  });
  return result;
}

// The nodes of a cluster may disagree about which image a tag means. Then the result for each of them stays.
void Setups::expire_earlier(const Snapshot& newest) const {
  for (const Snapshot& other : list()) {
    const bool is_replaced = other.record.name == newest.record.name ? other.image == newest.image
                                                                     : other.template_name == newest.template_name;
    if (!is_replaced || other.record.id == newest.record.id || other.record.expires_at) continue;
    parts_.kept.expire(other.record, parts_.running.host.now() + replaced_setup_life);
  }
}

bool Setups::wants_layer(const Snapshot& result) {
  if (const std::scoped_lock lock(mutex_); without_layer_.contains(result.record.id)) return false;
  return layers_ != nullptr && layers_->wants(result.record.id, result.data_size);
}

void Setups::make_layer(const Snapshot& result, const std::string& template_name, core::OwnSandbox sandbox,
                        const std::stop_token& stop) {
  sandbox.use = SandboxUse::fill_layer;
  sandbox.prepared.setup = result.record.id;
  sandbox.base.setup.allow.clear();
  sandbox.base.setup.mounts.clear();
  const auto failure = core::error_from([&] {
    const OwnRun run(parts_.running, template_name, sandbox, stop);
    restore(result, "home", run.guest(), stop);
    layers_->commit(run.record().sandbox);
  });
  if (!failure) return;
  if (stop.stop_requested()) throw Error(*failure);
  parts_.running.host.log(LogLevel::warning,
                          "each run of the template " + template_name +
                              " gets its own copy of what `setup` left, since it cannot be shared: " + failure->what());
  const std::scoped_lock lock(mutex_);
  without_layer_.insert(result.record.id);
}

void Setups::install(const Snapshot& result, const Sandbox& sandbox, GuestClient& guest,
                     const std::stop_token& stop) const {
  try {
    if (!sandbox.has_layer || result.fills_workspace)
      restore(result, sandbox.has_layer ? "workspace" : "", guest, stop);
  } catch (const Error& error) {
    const std::string size = "; that is " + format_size(result.data_size) + ", so raise the run's `disk`";
    throw Error(error.code(), std::string("cannot give the run what its template's `setup` left: ") + error.what() +
                                  (error.code() == code::no_space ? size : ""));
  }
}

void Setups::restore(const Snapshot& result, std::string_view root, GuestClient& guest,
                     const std::stop_token& stop) const {
  const auto send = [&](snapshot::Source& items) {
    OneRoot part(items, root);
    guest.restore(part, stop);
  };
  Snapshots(parts_.kept, parts_.policy).read(result, send, stop);
}

std::vector<Snapshot> Setups::list() const {
  std::vector<Snapshot> results;
  for (const KeptRecord& record : parts_.kept.list({.kind = setup_kind, .limit = 10'000})) {
    results.push_back(snapshot_in(record));
  }
  return results;
}

void Setups::drop_stale_layers() {
  if (layers_ == nullptr) return;
  for (const CacheEntry& layer : layers_->list()) {
    const auto record = layer.replaced ? std::nullopt : parts_.kept.find({.id = layer.name});
    if (!record || record->expires_at) layers_->remove(layer.id);
  }
}

}  // namespace sandmoat::host
