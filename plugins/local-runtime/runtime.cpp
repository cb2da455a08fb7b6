#include <csignal>
#include <map>
#include <mutex>

#include <sandmoat/launcher.hpp>

#include "disk_volumes.hpp"
#include "holder.hpp"
#include "images.hpp"
#include "layers.hpp"
#include "ledger.hpp"
#include "machine.hpp"
#include "machine_etc.hpp"
#include "text.hpp"
#include "volume_guard.hpp"

namespace sandmoat::local {
namespace {

constexpr std::int64_t default_pids = 512;
// An inode takes about 1 KiB of memory that the volume's size does not count.
constexpr std::int64_t bytes_per_inode = 8 * KiB;
constexpr std::int64_t least_inodes = 1024;

struct Live : launch::Containers {
  Live(const Host& host, std::string sandbox) : name(std::move(sandbox)), holder(host) {}

  void stop() override { holder.stop(); }

  Loss explain() override {
    const int status = holder.stop();
    if (const std::string cause = guard ? guard->report() : ""; !cause.empty()) {
      return {name, "evicted", cause};
    }
    const auto reached =
        status == 128 + SIGKILL && cgroup ? cgroup->usage().limits_reached : std::vector<std::string>();
    if (contains(reached, machine_memory)) {
      return {name, "out_of_memory", "the sandboxes on this machine together ran out of memory"};
    }
    if (contains(reached, "memory")) return {name, "out_of_memory", "the sandbox ran out of memory"};
    return {name, "sandbox_lost", "the sandbox stopped with status " + std::to_string(status)};
  }

  std::string name;
  std::mutex mutex;  // For `resources`.
  Resources resources;
  std::unique_ptr<Cgroup> cgroup;      // Null under `no-cgroup`.
  std::shared_ptr<const EtcCopy> etc;  // Null with an image.
  Fd image_in_use;
  Fd layer_in_use;
  bool volume_in_memory = true;
  std::unique_ptr<VolumeGuard> guard;  // Null unless its volume is a folder.
  Holder holder;
};

// This budget is read before the machine is inspected. Inspecting it may move the server to another cgroup with another
// limit, so `create` checks the budget again.
class Capacity : public MemoryCapacity {
 public:
  explicit Capacity(const Settings& settings) : budget_(current_memory_budget(settings)) {}
  [[nodiscard]] std::int64_t most_memory() const override { return budget_.most(); }
  void require_memory(std::int64_t memory) const override { budget_.require(memory); }

 private:
  MemoryBudget budget_;
};

class Deadlines : public DeadlineKeeper {
 public:
  using Finder = std::function<std::shared_ptr<Live>(const std::string& sandbox)>;
  explicit Deadlines(Finder find) : find_(std::move(find)) {}
  void set_deadline(const std::string& sandbox, Time deadline) override {
    if (const auto live = find_(sandbox)) live->holder.kill_commands_at(deadline + server_head_start);
  }

 private:
  // The holder's timer is set this much late, so that a working server revokes the run before its commands are killed.
  static constexpr std::chrono::milliseconds server_head_start{250};

  Finder find_;
};

class LocalRuntime : public Runtime {
 public:
  LocalRuntime(Host& host, Settings settings)
      : host_(host),
        settings_(std::move(settings)),
        capacity_(settings_),
        deadlines_([this](const std::string& name) { return find(name); }),
        volumes_(host.state_dir()),
        etc_(host.state_dir()),
        images_(host.state_dir(),
                settings_.get<std::vector<std::string>>("insecure_registries").value_or(std::vector<std::string>()),
                [this] { require_builder(inspected_machine()); }),
        layers_({host.state_dir(), settings_.get<bool>("layers").value_or(true), volumes_,
                 [this] { return agents_uid(); }, [this](const std::string& folder) { remove_folder(folder); }}),
        launcher_(host) {}

  Interface* query(std::string_view name) override {
    if (name == DeadlineKeeper::name) return &deadlines_;
    if (name == ImageCache::name) return &images_;
    if (name == LayerCache::name) return &layers_;
    return name == MemoryCapacity::name ? &capacity_ : nullptr;
  }

  [[nodiscard]] Resources settle(const Resources& wanted) const override {
    Resources settled = wanted;
    settled.disk = wanted.disk.value_or(wanted.memory / 2);
    settled.pids = wanted.pids.value_or(default_pids);
    return settled;
  }

  void start(RuntimeListener& listener) override {
    ledger_ = std::make_unique<Ledger>(host_.state_dir());
    launcher_.start(listener);
  }

  void fetch(const std::string& image, const Images::Progress& progress, const std::stop_token& stop) override {
    if (!image.empty()) static_cast<void>(images_.get(image, "", progress, stop));
  }

  Sandbox create(const SandboxSpec& spec, const std::stop_token& stop) override {
    const Machine& machine = inspected_machine();
    require_none_failed(machine.findings);
    machine.memory.require(spec.resources.memory);
    const auto log = [this](std::string_view line) { host_.log(LogLevel::info, line); };
    if (spec.use == SandboxUse::build_image) require_builder(machine);
    Image image = spec.image.empty() ? Image() : images_.get(spec.image, spec.image_version, log, stop);
    const bool sidecar = spec.sidecar.has_value();
    const auto live = std::make_shared<Live>(host_, spec.name);
    live->resources = settle(spec.resources);
    live->image_in_use = std::move(image.in_use);
    if (spec.image.empty()) live->etc = etc_.current();
    if (machine.cgroup) {
      live->cgroup = std::make_unique<Cgroup>(machine.cgroup->of_sandbox(Ledger::cgroup_name(spec.name)), sidecar);
    }
    ledger_->record(spec.name, live->cgroup ? live->cgroup->paths().distinct() : std::vector<std::string>{});
    if (live->cgroup) live->cgroup->create(live->resources, machine.memory.shared());
    if (live->cgroup && !spec.labels.contains("run")) live->cgroup->set_background(true);
    const std::shared_ptr<launch::Launch> launch = launcher_.prepare(spec);
    Sandbox& sandbox = launch->sandbox();
    sandbox.degraded = machine.degraded;
    sandbox.env = image.env;
    sandbox.image = image.identity;
    Plan wanted = plan(machine, *live, spec, image);
    wanted.address = sandbox.address;
    live->layer_in_use = layers_.add_to(wanted, spec);
    live->volume_in_memory = belongs_in_memory(wanted, live->resources);
    Holder::Descriptors handed = stage(*live, *launch, std::move(wanted), stop);
    sandbox.has_layer = handed.contains("layer");
    {
      const std::scoped_lock guard(mutex_);
      live_.emplace(spec.name, live);
    }
    launch->publish(live);

    launch->serve(Exit::gateway, std::move(handed.at("gateway")));
    if (sidecar) {
      launch->serve(Exit::broker, std::move(handed.at("broker")));
      launch->fill({std::move(handed.at(launch::token_file)), std::move(handed.at(launch::bootstrap_file)),
                    std::move(handed.at(launch::trust_file))});
    }
    try {
      live->holder.start(*launch, stop);
    } catch (const Error&) {
      require_none_failed(machine.diagnose());  // This names the cause better if bubblewrap is too old.
      throw;
    }
    launch->watch(live->holder.pidfd());
    // Without its guard, nothing would limit the sandbox's disk.
    if (live->guard) launch->watch(live->guard->pidfd());
    return sandbox;
  }

  Pedigree pedigree(const std::string& project, const std::string& name) override {
    return launch::Launcher::pedigree(project, name);
  }

  std::optional<TokenReview> review(const std::string& token) override { return launcher_.review(token); }

  void assign(const std::string& name, const Labels& labels, std::optional<Time> /*hard_deadline*/) override {
    launcher_.assign(name, labels);
    if (const auto live = require(name); live->cgroup) live->cgroup->set_background(false);
  }

  std::vector<std::string> list() override { return ledger_->names(); }

  std::optional<Sandbox> inspect(const std::string& name) override { return launcher_.inspect(name); }

  void resize(const std::string& name, const Resources& resources) override {
    const auto live = require(name);
    if (!live->cgroup) throw Error(code::unsupported, "CPU and memory cannot be changed under `no-cgroup`");
    inspected_machine().memory.require(resources.memory);
    const std::scoped_lock guard(live->mutex);
    if (const std::int64_t disk = live->resources.disk.value_or(0); live->volume_in_memory && resources.memory < disk) {
      throw Error(code::unsupported, "`memory` cannot go below the run's `disk` of " + in_mebibytes(disk) +
                                         ", because its files are in memory. That is set when a run is made");
    }
    live->cgroup->resize(live->resources, settle(resources));
    live->resources = resources;
  }

  std::optional<Usage> usage(const std::string& name) override {
    const auto live = find(name);
    if (!live || !live->cgroup) return std::nullopt;
    return live->cgroup->usage();
  }

  void remove(const std::string& name) override {
    std::unique_lock guard(mutex_);
    const auto entry = live_.extract(name);
    guard.unlock();
    launcher_.remove(name);
    if (entry) {
      if (entry.mapped()->guard) entry.mapped()->guard->finish();
      entry.mapped()->image_in_use.reset();
      entry.mapped()->layer_in_use.reset();
    }
    Ledger::require_name(name);
    // A volume's folder is left if its guard died too, as in a power cut.
    remove_folder(volumes_.folder_of(name));
    layers_.abandon(name);
    ledger_->clear(name);
  }

  Fd connect(const std::string& name, Container container) override { return launcher_.connect(name, container); }

  std::vector<Finding> diagnose() override {
    std::vector<Finding> findings = inspected_machine().diagnose();
    findings.push_back(volumes_.diagnose());
    return findings;
  }

 private:
  // Inspected on first use, because that may ask systemd for a scope, and a command such as `ls` needs none.
  const Machine& inspected_machine() {
    const std::scoped_lock guard(inspecting_);
    if (!machine_) machine_ = std::make_unique<Machine>(inspect_machine(host_, settings_));
    return *machine_;
  }

  std::int64_t agents_uid() {
    const auto& ids = inspected_machine().ids;
    return ids ? ids->uid : ::geteuid();
  }

  // Before Linux 6.6, an overlay's changes cannot go to memory. The disk is then better than a copy of the whole layer.
  [[nodiscard]] bool belongs_in_memory(const Plan& plan, const Resources& resources) const {
    if (resources.disk > resources.memory) return false;
    return plan.layer.empty() || plan.fills_layer || Layers::work_in_memory() || !volumes_.has_room_for(plan.disk);
  }

  // The part of a plan that is the same for every sandbox.
  [[nodiscard]] Plan machine_plan(const Machine& machine) const {
    Plan plan{.helper_dir = host_.helper_dir(),
              .bubblewrap = machine.bubblewrap,
              .newuidmap = machine.newuidmap,
              .newgidmap = machine.newgidmap};
    if (machine.ids) {
      plan.own_ids = true;
      plan.first_uid = machine.ids->uid;
      plan.first_gid = machine.ids->gid;
    }
    return plan;
  }

  [[nodiscard]] Plan plan(const Machine& machine, const Live& live, const SandboxSpec& spec, const Image& image) const {
    Plan plan = machine_plan(machine);
    plan.name = spec.name;
    plan.image = image.root;
    plan.open_parts = image.open_parts;
    plan.disk = live.resources.disk.value_or(0);
    plan.inodes = std::max(plan.disk / bytes_per_inode, least_inodes);
    plan.shared_memory = live.resources.memory / 2;
    plan.files = spec.files;
    plan.builds_image = spec.use == SandboxUse::build_image;
    if (plan.builds_image && machine.ids) plan.builder_ids = machine.ids->for_builders;
    for (const Mount& mount : spec.mounts) plan.folders[mount.destination] = mount.source;
    if (live.etc) {
      plan.etc = live.etc->path;
      plan.etc_folders = live.etc->shared_folders;
    }
    if (spec.sidecar)
      plan.sidecar = spec.sidecar->bootstrap.empty() ? SidecarStart::beside_agent : SidecarStart::before_agent;
    if (live.cgroup) {
      plan.cgroup_version = live.cgroup->paths().unified ? 2 : 1;
      plan.cgroups = live.cgroup->paths().distinct();
      plan.shown_cgroups = live.cgroup->paths().by_name();
      plan.covered_cgroups = live.cgroup->paths().inherited;
    } else {
      plan.memory_rlimit = live.resources.memory;
      plan.process_rlimit = live.resources.pids.value_or(0) + Cgroup::pids_headroom(spec.sidecar.has_value());
    }
    return plan;
  }

  Holder::Descriptors stage(Live& live, launch::Launch& launch, Plan plan, const std::stop_token& stop) const {
    Fd volume = live.volume_in_memory ? Fd() : volumes_.make(plan);
    if (plan.volume == VolumeKind::folder) live.guard = std::make_unique<VolumeGuard>(host_, plan);
    Holder::Descriptors handed = live.holder.stage(plan, launch, std::move(volume), stop);
    if (live.guard) live.guard->watch(live.holder.pidfd());
    return handed;
  }

  // Only a guard can remove the files that a sandbox wrote.
  void remove_folder(const std::string& folder) {
    const auto is_there = [&] { return ::access(folder.c_str(), F_OK) == 0; };
    if (!is_there()) return;
    const Machine& machine = inspected_machine();
    Plan plan = machine_plan(machine);
    if (machine.ids) plan.builder_ids = machine.ids->for_builders;
    plan.volume_folder = folder;
    VolumeGuard guard(host_, plan);
    guard.finish();
    if (is_there()) throw Error(code::unavailable, "the folder " + folder + " is left: " + guard.report());
  }

  std::shared_ptr<Live> find(const std::string& name) {
    const std::scoped_lock guard(mutex_);
    const auto found = live_.find(name);
    return found == live_.end() ? nullptr : found->second;
  }

  std::shared_ptr<Live> require(const std::string& name) {
    if (auto live = find(name)) return live;
    throw Error(code::sandbox_failed, "the sandbox " + name + " is gone");
  }

  Host& host_;
  Settings settings_;
  Capacity capacity_;
  Deadlines deadlines_;
  std::mutex inspecting_;
  std::unique_ptr<const Machine> machine_;
  std::unique_ptr<Ledger> ledger_;
  DiskVolumes volumes_;
  MachineEtc etc_;
  Images images_;
  Layers layers_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Live>> live_;
  launch::Launcher launcher_;
};

constexpr std::array settings{
    Setting{"bubblewrap", SettingType::path, "The bwrap program. Default: the system's."},
    Setting{
        "first_id", SettingType::integer,
        "As root: the first of three host ids for sandboxes. Default: 2000000000, or 61000 in a container without it."},
    Setting{"insecure_registries", SettingType::texts,
            "Each HOST:PORT that images may come from without verified TLS."},
    Setting{"layers", SettingType::boolean,
            "Whether runs share one copy of the home folder that `setup` left, through an overlay. Default: true."},
    Setting{"reserved_memory", SettingType::size,
            "The memory that sandboxes must leave to all else. Default: an eighth, from 128MiB to 2GiB."},
};
constexpr std::array capabilities{"image", "mounts", "build", "identity"};
constexpr std::array weaker_modes{no_cgroup, shared_uid};

}  // namespace
}  // namespace sandmoat::local

const sandmoat::Descriptor sandmoat_plugin{
    .kind = sandmoat::Runtime::kind,
    .name = "local-runtime",
    .version = SANDMOAT_VERSION,
    .summary = "Sandboxes on this machine, from namespaces, bubblewrap, seccomp and cgroups",
    .settings = sandmoat::local::settings,
    .capabilities = sandmoat::local::capabilities,
    .weaker_modes = sandmoat::local::weaker_modes,
    .create = sandmoat::construct<sandmoat::local::LocalRuntime>,
};
