// sandmoat-scope PID asks systemd to move that process into a new scope whose cgroup is delegated, and waits until it
// has. Root asks the system's manager, and anyone else their own. It is a program of its own so that the host loads
// libsystemd only where a scope is needed.

#include <systemd/sd-bus.h>
#include <systemd/sd-id128.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>

namespace {

constexpr const char* service = "org.freedesktop.systemd1";
constexpr const char* object = "/org/freedesktop/systemd1";
constexpr const char* interface = "org.freedesktop.systemd1.Manager";
constexpr unsigned time_limit_seconds = 30;

struct Job {
  std::string unit;
  std::string result;  ///< Empty until the job has ended.
};

int require(int result, const std::string& what) {
  if (result < 0) throw std::runtime_error(what + ": " + std::strerror(-result));
  return result;
}

// systemd-run uses the same sockets. No variable is read, because MCP clients and cron pass on none of the session's.
std::string manager_socket() {
  return ::geteuid() == 0 ? "/run/systemd/private" : "/run/user/" + std::to_string(::geteuid()) + "/systemd/private";
}

std::string new_unit_name() {
  sd_id128_t id{};
  require(::sd_id128_randomize(&id), "cannot name the scope");
  std::array<char, SD_ID128_STRING_MAX> text{};
  return "sandmoat-" + std::string(::sd_id128_to_string(id, text.data()), 12) + ".scope";
}

int on_job_removed(sd_bus_message* message, void* waiting, sd_bus_error* /*error*/) {
  Job& job = *static_cast<Job*>(waiting);
  const char* unit = nullptr;
  const char* result = nullptr;
  if (::sd_bus_message_read(message, "uoss", nullptr, nullptr, &unit, &result) >= 0 && job.unit == unit) {
    job.result = result;
  }
  return 0;
}

void move_to_new_scope(std::uint32_t pid) {
  const std::string socket = manager_socket();
  const std::string unreachable = "cannot reach systemd at " + socket;
  Job job{.unit = new_unit_name()};
  sd_bus* bus = nullptr;
  require(::sd_bus_new(&bus), unreachable);
  const std::unique_ptr<sd_bus, decltype(&::sd_bus_close_unref)> owner(bus, ::sd_bus_close_unref);
  require(::sd_bus_set_address(bus, ("unix:path=" + socket).c_str()), unreachable);
  require(::sd_bus_start(bus), unreachable);
  require(::sd_bus_match_signal(bus, nullptr, nullptr, object, interface, "JobRemoved", on_job_removed, &job),
          unreachable);

  sd_bus_error error{};
  // clang-format off
  const int started = ::sd_bus_call_method(
      bus, service, object, interface, "StartTransientUnit", &error, nullptr, "ssa(sv)a(sa(sv))",
      job.unit.c_str(), "fail", 5,
      "Description", "s", "sandmoat and its sandboxes",
      "PIDs", "au", 1, pid,
      "Delegate", "b", 1,
      "TasksMax", "t", UINT64_MAX,
      "CollectMode", "s", "inactive-or-failed",
      0);
  // clang-format on
  const std::string refusal = error.message != nullptr ? error.message : "";
  ::sd_bus_error_free(&error);
  if (started < 0) throw std::runtime_error("systemd refused to make a scope: " + refusal);

  while (job.result.empty()) {
    if (require(::sd_bus_process(bus, nullptr), unreachable) == 0) require(::sd_bus_wait(bus, UINT64_MAX), unreachable);
  }
  if (job.result != "done") {
    throw std::runtime_error("systemd could not start " + job.unit + " (" + job.result + "); its journal says why");
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw std::invalid_argument("sandmoat-scope is started by the plugin local-runtime");
    ::alarm(time_limit_seconds);
    move_to_new_scope(static_cast<std::uint32_t>(std::stoul(argv[1])));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
