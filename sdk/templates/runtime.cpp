// A runtime on plain bubblewrap. Each sandbox is one container for the agent, which sees the machine's /usr, and with
// identity on, another for the sidecar. This file makes the containers, and the SDK's launcher does the rest.
// <sandmoat/runtime.hpp> has the contract, and docs/reference/runtimes.md explains each step.
#include <sys/stat.h>

#include <filesystem>

#include <sandmoat/bubblewrap.hpp>
#include <sandmoat/guest_commands.hpp>
#include <sandmoat/launcher.hpp>
#include <sandmoat/sandbox_tree.hpp>
#include <sandmoat/spawn.hpp>

namespace {

using namespace sandmoat;
namespace fs = std::filesystem;

// The boundaries that this runtime does not give in full. When you close one of these gaps, remove its mode.
constexpr std::array weaker_modes{"no-cgroup", "shared-uid"};
constexpr std::array<const char*, weaker_modes.size()> consequences{
    "memory is limited for each process alone, and CPU and the number of files not at all.",
    "all sandboxes and sidecars have your own uid, or under root that of nobody, so only namespaces keep them apart."};

constexpr std::int64_t default_pids = 512;

struct MyContainers : launch::Containers {
  MyContainers(const Host& host, const std::string& sandbox)
      : name(sandbox), agent(host, Container::agent, sandbox), sidecar(host, Container::sidecar, sandbox) {}

  void stop() override {
    agent.stop();
    sidecar.stop();
  }

  Loss explain() override {
    const std::string said = agent.stop() + sidecar.stop();
    return {name, "sandbox_lost", said.empty() ? "a container of the sandbox ended" : said};
  }

  void require(bool step_succeeded) {
    if (!step_succeeded) throw Error(code::sandbox_failed, "the sandbox did not start: " + explain().detail);
  }

  std::string name;
  launch::Bubblewrap agent;
  launch::Bubblewrap sidecar;
};

void add_system(launch::Bubblewrap& agent, const SandboxSpec& spec) {
  for (const char* path : {"/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"}) {
    agent.add({"--ro-bind-try", path, path});
  }
  for (const auto& [path, text] : own_etc_files) agent.write(path, text);
  agent.write("/etc/hosts", "127.0.0.1 localhost " + spec.name + "\n::1 localhost\n");
  agent.add({"--proc", "/proc", "--dev", "/dev"});
  // No namespace isolates the kernel's command line, or the names of the user's keys.
  for (const char* path : {"/proc/cmdline", "/proc/keys"}) {
    if (fs::exists(path)) agent.add({"--ro-bind", "/dev/null", path});
  }

  const std::string folder = std::string(files_folder) + "/";
  for (const auto& [name, source] : spec.files) agent.show(source, folder + name);
  for (const char* name : guest_commands) agent.add({"--symlink", "../guest", folder + "bin/" + name});
  agent.add({"--symlink", folder + ca_bundle, "/etc/ssl/certs/ca-certificates.crt"});
}

// bubblewrap cannot give several folders one limit. So the workspace gets half of `disk`, and the others share the
// rest.
void add_volumes(launch::Bubblewrap& agent, std::int64_t disk) {
  std::vector<std::string> folders(writable_folders.begin(), writable_folders.end());
  folders.emplace_back("/dev/shm");
  for (const std::string& folder : folders) {
    const std::int64_t size = folder == "/workspace" ? disk / 2 : disk / 2 / (std::ssize(folders) - 1);
    agent.add({"--size", std::to_string(size), "--tmpfs", folder});
  }
  for (const char* name : run_folders) agent.add({"--dir", std::string("/run/") + name});
  agent.add({"--remount-ro", "/dev"});
}

class MyRuntime : public Runtime {
 public:
  MyRuntime(Host& host, const Settings& /*settings*/) : host_(host), launcher_(host) {}

  [[nodiscard]] Resources settle(const Resources& wanted) const override {
    Resources settled = wanted;
    settled.disk = wanted.disk.value_or(wanted.memory / 2);
    settled.pids = wanted.pids.value_or(default_pids);
    if (settled.disk > wanted.memory) {
      throw Error(code::unsupported, "`disk` cannot be more than `memory`, since my-plugin keeps files in memory");
    }
    return settled;
  }

  void start(RuntimeListener& listener) override {
    if (::mkdir(records().c_str(), 0700) < 0 && errno != EEXIST) checked(-1, records().string());
    launcher_.start(listener);
  }

  Sandbox create(const SandboxSpec& spec, const std::stop_token& stop) override {
    std::string problems;
    for (const Finding& finding : diagnose()) {
      if (finding.verdict == Finding::Verdict::failed) problems += (problems.empty() ? "" : "\n") + finding.detail;
    }
    if (!problems.empty()) throw Error(code::unsupported, problems);

    fs::create_directory(record_of(spec.name));
    const auto containers = std::make_shared<MyContainers>(host_, spec.name);
    const auto launch = launcher_.prepare(spec);
    launch->sandbox().degraded.assign(weaker_modes.begin(), weaker_modes.end());
    launch->publish(containers);
    if (spec.sidecar) start_sidecar(*launch, *containers, stop);
    containers->require(launch->await_release(stop));
    start_agent(*launch, *containers, spec, stop);
    launch->watch(containers->agent.pidfd());
    if (spec.sidecar) launch->watch(containers->sidecar.pidfd());
    return launch->sandbox();
  }

  std::vector<std::string> list() override {
    std::vector<std::string> names;
    for (const auto& entry : fs::directory_iterator(records())) names.push_back(entry.path().filename());
    return names;
  }

  void remove(const std::string& name) override {
    launcher_.remove(name);
    // This call may be repeated, even at the same time, so a file that has just gone is no failure.
    std::error_code failure;
    fs::remove_all(record_of(name), failure);
    if (failure && failure != std::errc::no_such_file_or_directory) throw file_error(name, failure.value());
  }

  std::vector<Finding> diagnose() override {
    std::vector<Finding> findings{launch::Bubblewrap::diagnose()};
    if (system_program("prlimit").empty()) {
      findings.push_back({"limits", Finding::Verdict::failed, "prlimit is missing. Install the package util-linux."});
    }
    for (std::size_t index = 0; index < weaker_modes.size(); ++index) {
      const std::string mode = weaker_modes.at(index);
      const bool accepted = host_.accepted(mode);
      const std::string start = accepted ? "Accepted as `" + mode : "my-plugin needs `--accept " + mode;
      findings.push_back({mode, accepted ? Finding::Verdict::degraded : Finding::Verdict::failed,
                          start + "`: " + consequences.at(index)});
    }
    return findings;
  }

  void resize(const std::string& /*name*/, const Resources& /*resources*/) override {
    throw Error(code::unsupported, "CPU and memory cannot be changed under `no-cgroup`");
  }
  std::optional<Usage> usage(const std::string& /*name*/) override { return std::nullopt; }

  std::optional<Sandbox> inspect(const std::string& name) override { return launcher_.inspect(name); }
  Pedigree pedigree(const std::string& project, const std::string& name) override {
    return launch::Launcher::pedigree(project, name);
  }
  std::optional<TokenReview> review(const std::string& token) override { return launcher_.review(token); }
  void assign(const std::string& name, const Labels& labels, std::optional<Time> /*hard_deadline*/) override {
    launcher_.assign(name, labels);
  }
  Fd connect(const std::string& name, Container container) override { return launcher_.connect(name, container); }

 private:
  // Each sandbox has a folder here, with its sidecar's files. It stays if the host dies, and the next one removes it.
  [[nodiscard]] fs::path records() const { return host_.state_dir() + "/my-plugin-sandboxes"; }

  [[nodiscard]] fs::path record_of(const std::string& name) const {
    if (name.empty() || name.find_first_of("/.") != std::string::npos) {
      throw Error(code::invalid, "'" + name + "' is not the name of a sandbox");
    }
    return records() / name;
  }

  void start_sidecar(launch::Launch& launch, MyContainers& containers, const std::stop_token& stop) const {
    launch::Bubblewrap& sidecar = containers.sidecar;
    const auto make_file = [&](const std::string& name) {
      const std::string path = record_of(containers.name) / name;
      Fd file(checked(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), path));
      checked(::fchmod(file.get(), 0644), path);  // The private folder above it keeps the machine's users out.
      sidecar.show(path, "/" + name);
      return file;
    };
    launch::SidecarFiles files;
    files.token = make_file(launch::token_file);
    files.bootstrap = make_file(launch::bootstrap_file);
    files.trust = make_file(launch::trust_file);
    launch.fill(std::move(files));

    const int socket = sidecar.pass(launch.take_socket(Container::sidecar));
    const int release = sidecar.pass(launch.take_release());
    sidecar.start(
        launch::opening_exit(launch::sidecar_command(containers.name, socket, release), launch::broker_port, socket));
    containers.require(launch.await_exit_opened(Container::sidecar, stop));
    containers.require(launch.await_ready(Container::sidecar, stop));
  }

  void start_agent(launch::Launch& launch, MyContainers& containers, const SandboxSpec& spec,
                   const std::stop_token& stop) const {
    launch::Bubblewrap& agent = containers.agent;
    const Resources limits = settle(spec.resources);
    add_system(agent, spec);
    add_volumes(agent, limits.disk.value_or(0));

    const int socket = agent.pass(launch.take_socket(Container::agent));
    std::vector<std::string> command =
        launch::opening_exit(launch::agent_command(socket), launch::gateway_port, socket);
    // prlimit becomes the guest, which is so still PID 1. The guest counts as one more process.
    command.insert(command.begin(), {system_program("prlimit"), "--core=0", "--data=" + std::to_string(limits.memory),
                                     "--nproc=" + std::to_string(limits.pids.value_or(0) + 1), "--"});
    agent.start(command);
    containers.require(launch.await_exit_opened(Container::agent, stop));
    containers.require(launch.await_ready(Container::agent, stop));
  }

  Host& host_;
  launch::Launcher launcher_;
};

constexpr std::array capabilities{"identity"};

}  // namespace

const sandmoat::Descriptor sandmoat_plugin{
    .kind = Runtime::kind,
    .name = "my-plugin",
    .version = "0.1.0",
    .summary = "Sandboxes on plain bubblewrap",
    .capabilities = capabilities,
    .weaker_modes = weaker_modes,
    .create = construct<MyRuntime>,
};
