// A sink that appends each event to a file, as a line of JSON. <sandmoat/sink.hpp> has the contract. To send them to a
// server of your own, keep the client that `start` is given, and use `ask_server` from <sandmoat/ask_server.hpp>.
#include <sandmoat/descriptors.hpp>
#include <sandmoat/sink.hpp>

namespace {

using namespace sandmoat;

class MySink : public EventSink {
 public:
  MySink(Host& host, const Settings& settings)
      : path_(settings.get<std::string>("path").value_or(host.state_dir() + "/events.jsonl")) {}

  void start(HttpClient& /*client*/) override {}

  void deliver(const SinkBatch& batch, const std::stop_token& /*stop*/) override {
    std::string lines;
    for (const std::string& event : batch.json) lines.append(event).append("\n");
    // It is opened each time, so that the file can be rotated.
    const Fd file(checked(::open(path_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600), path_));
    const off_t size = checked(::lseek(file.get(), 0, SEEK_END), path_);
    if (const int failure = write_all(file.get(), lines); failure != 0) {
      checked(::ftruncate(file.get(), size), path_);  // The batch comes again, and must not follow half a line.
      throw file_error(path_, failure);
    }
    checked(::fsync(file.get()), path_);  // The events are not given again once this returns.
  }

 private:
  std::string path_;
};

constexpr std::array settings{
    Setting{"path", SettingType::path, "The file. Default: events.jsonl in the plugin's state folder."}};

}  // namespace

const sandmoat::Descriptor sandmoat_plugin{
    .kind = EventSink::kind,
    .name = "my-plugin",
    .version = "0.1.0",
    .summary = "Appends every event to a file",
    .settings = settings,
    .create = construct<MySink>,
};
