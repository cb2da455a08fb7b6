// A source of secrets that are the files of one folder, as in `{ from = "my-plugin", name = "git" }`.
// <sandmoat/secrets.hpp> has the contract. To ask a server of your own, keep the client that `start` is given, and use
// `ask_server` from <sandmoat/ask_server.hpp>.
#include <sandmoat/descriptors.hpp>
#include <sandmoat/secrets.hpp>

namespace {

using namespace sandmoat;

class MySecrets : public SecretSource {
 public:
  MySecrets(Host& /*host*/, const Settings& settings)
      : folder_(settings.get<std::string>("folder").value_or("/run/secrets")) {}

  void start(HttpClient& /*client*/) override {}

  FetchedSecret fetch(const SecretParameters& parameters, const std::stop_token& /*stop*/) override {
    const std::string name = value_of(parameters, "name");
    if (parameters.size() != 1 || name.empty() || name.find('/') != std::string::npos) {
      throw Error(code::invalid, "it takes only `name`, which is that of a file in " + folder_);
    }
    const auto value = read_file(folder_ + "/" + name, 64 * KiB);
    if (!value) throw Error(errno == ENOENT ? code::not_found : code::unavailable, errno_text(errno));
    return {*value, std::chrono::seconds(10), std::chrono::hours(1)};
  }

 private:
  std::string folder_;
};

constexpr std::array settings{Setting{"folder", SettingType::path, "Where the files are. Default: /run/secrets."}};

}  // namespace

const sandmoat::Descriptor sandmoat_plugin{
    .kind = SecretSource::kind,
    .name = "my-plugin",
    .version = "0.1.0",
    .summary = "Secrets from the files of a folder",
    .settings = settings,
    .create = construct<MySecrets>,
};
