#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <csignal>
#include <map>
#include <mutex>
#include <thread>

#include <sandmoat/runtime.hpp>

#include "holder.hpp"
#include "ledger.hpp"
#include "machine.hpp"
#include "text.hpp"

namespace sandmoat::local {
namespace {

constexpr std::int64_t default_pids = 512;
// An inode takes about 1 KiB of memory that the volume's size does not count.
constexpr std::int64_t bytes_per_inode = 8 * KiB;
constexpr std::int64_t least_inodes = 1024;

struct Live {
  Sandbox sandbox;
  std::mutex resizing;
  Resources resources;
  std::unique_ptr<Cgroup> cgroup;  // Null under `no-cgroup`.
  Holder holder;
};

class LocalRuntime : public Runtime {
 public:
  LocalRuntime(Host& host, Settings settings)
      : host_(host), settings_(std::move(settings)), deaths_(checked(::epoll_create1(EPOLL_CLOEXEC), "epoll")) {}

  [[nodiscard]] Resources settle(const Resources& wanted) const override {
    Resources settled = wanted;
    settled.disk = wanted.disk.value_or(wanted.memory / 2);
    settled.pids = wanted.pids.value_or(default_pids);
    if (settled.disk > settled.memory) {
      throw Error(code::unsupported,
                  "`disk` cannot exceed `memory`, because a local sandbox's volumes live in memory. The disk is " +
                      std::to_string(settled.disk.value_or(0) / MiB) + "MiB, and is set only when the run is made");
    }
    return settled;
  }

  Sandbox create(const SandboxSpec& spec, const std::stop_token& stop) override {
    machine_.require();
    const auto live = std::make_shared<Live>();
    live->resources = settle(spec.resources);
    if (machine_.cgroup)
      live->cgroup = std::make_unique<Cgroup>(machine_.cgroup->child(Ledger::cgroup_name(spec.name)));
    ledger_->record(spec.name, live->cgroup ? live->cgroup->paths().distinct() : std::vector<std::string>{});
    if (live->cgroup) live->cgroup->create(live->resources);
    live->sandbox = {.name = spec.name,
                     .address = ledger_->take_address(),
                     .labels = spec.labels,
                     .running = true,
                     .degraded = machine_.degraded};
    try {
      live->holder.start(host_, plan(*live), stop);
    } catch (const std::exception&) {
      ledger_->return_address(live->sandbox.address);
      throw;
    }
    const std::scoped_lock guard(mutex_);
    live_.emplace(spec.name, live);
    epoll_event death{.events = EPOLLIN | EPOLLONESHOT, .data = {.fd = live->holder.pidfd()}};
    checked(::epoll_ctl(deaths_.get(), EPOLL_CTL_ADD, live->holder.pidfd(), &death), "cannot watch the sandbox");
    return live->sandbox;
  }

  std::vector<std::string> list() override { return ledger_->names(); }

  std::optional<Sandbox> inspect(const std::string& name) override {
    const auto live = find(name);
    if (!live) return std::nullopt;
    Sandbox sandbox = live->sandbox;
    sandbox.running = live->holder.running();
    return sandbox;
  }

  void resize(const std::string& name, const Resources& resources) override {
    const auto live = require(name);
    if (!live->cgroup) throw Error(code::unsupported, "CPU and memory cannot be changed under `no-cgroup`");
    const std::scoped_lock guard(live->resizing);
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
    if (entry) {
      ::epoll_ctl(deaths_.get(), EPOLL_CTL_DEL, entry.mapped()->holder.pidfd(), nullptr);
      entry.mapped()->holder.stop();
      ledger_->return_address(entry.mapped()->sandbox.address);
    }
    ledger_->clear(name);
  }

  Fd connect(const std::string& name) override { return require(name)->holder.connect(); }

  void start(std::function<void(const Loss&)> on_loss) override {
    machine_ = inspect_machine(host_, settings_);
    ledger_ = std::make_unique<Ledger>(host_.state_dir());
    watcher_ = std::jthread([this, on_loss = std::move(on_loss)](const std::stop_token& stop) {
      const Fd wake(::eventfd(0, EFD_CLOEXEC));
      epoll_event event{.events = EPOLLIN, .data = {.fd = wake.get()}};
      ::epoll_ctl(deaths_.get(), EPOLL_CTL_ADD, wake.get(), &event);
      const std::stop_callback on_stop(stop, [&] { ::eventfd_write(wake.get(), 1); });
      while (!stop.stop_requested()) {
        if (::epoll_wait(deaths_.get(), &event, 1, -1) != 1) continue;
        if (const auto live = find_dead(event.data.fd)) on_loss(explain(*live));
      }
    });
  }

  std::vector<Finding> diagnose() override { return machine_.findings; }

 private:
  [[nodiscard]] Plan plan(const Live& live) const {
    const std::int64_t disk = live.resources.disk.value_or(0);
    Plan plan{.name = live.sandbox.name,
              .address = live.sandbox.address,
              .helper_dir = host_.helper_dir(),
              .bubblewrap = machine_.bubblewrap,
              .disk = std::to_string(disk),
              .inodes = std::to_string(std::max(disk / bytes_per_inode, least_inodes)),
              .newuidmap = machine_.newuidmap,
              .newgidmap = machine_.newgidmap};
    if (machine_.ids) {
      plan.first_uid = std::to_string(machine_.ids->uid);
      plan.first_gid = std::to_string(machine_.ids->gid);
    }
    if (live.cgroup) {
      plan.cgroup_version = live.cgroup->paths().unified ? "2" : "1";
      plan.cgroups = live.cgroup->paths().distinct();
    } else {
      plan.memory_rlimit = std::to_string(live.resources.memory);
      plan.process_rlimit = std::to_string(live.resources.pids.value_or(0) + Cgroup::pids_headroom);
    }
    return plan;
  }

  static Loss explain(Live& live) {
    const int status = live.holder.stop();
    if (status == 128 + SIGKILL && live.cgroup && contains(live.cgroup->usage().limits_reached, "memory")) {
      return {live.sandbox.name, "out_of_memory", "the sandbox ran out of memory"};
    }
    return {live.sandbox.name, "sandbox_lost", "the sandbox stopped with status " + std::to_string(status)};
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

  // By the time its event is read, a descriptor's number may belong to another, living sandbox.
  std::shared_ptr<Live> find_dead(int pidfd) {
    const std::scoped_lock guard(mutex_);
    for (const auto& [name, live] : live_) {
      if (live->holder.pidfd() == pidfd && !live->holder.running()) return live;
    }
    return nullptr;
  }

  Host& host_;
  Settings settings_;
  Machine machine_;
  std::unique_ptr<Ledger> ledger_;
  Fd deaths_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Live>> live_;
  std::jthread watcher_;
};

constexpr std::array settings{
    Setting{"bubblewrap", SettingType::path, "The bwrap program. Default: the system's."},
    Setting{"first_id", SettingType::integer,
            "As root: the first of three host ids for sandboxes. Default: 2000000000."},
};
constexpr std::array weaker_modes{no_cgroup, shared_uid};

}  // namespace
}  // namespace sandmoat::local

const sandmoat::Descriptor sandmoat_plugin{
    .kind = sandmoat::Runtime::kind,
    .name = "local-runtime",
    .version = SANDMOAT_VERSION,
    .summary = "Sandboxes on this machine, from namespaces, bubblewrap, seccomp and cgroups",
    .settings = sandmoat::local::settings,
    .weaker_modes = sandmoat::local::weaker_modes,
    .create = sandmoat::construct<sandmoat::local::LocalRuntime>,
};
