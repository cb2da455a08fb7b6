// Reads `{ from = "secrets-vault", path = "secret/git", field = "token" }` from a KV secrets engine of version 2.
#include <sandmoat/secrets.hpp>
#include <sandmoat/setting_helpers.hpp>

#include "session.hpp"

namespace sandmoat::vault {
namespace {

using namespace std::chrono_literals;

// The API's path for a secret. As with Vault's own command, `path` starts with the engine's mount unless that is given.
std::string data_path(const SecretParameters& parameters) {
  for (const auto& [key, value] : parameters) {
    if (key == "path" || key == "field" || key == "mount") continue;
    throw Error(code::invalid, "`" + key + "` is not a known key; there are `path`, `field` and `mount`");
  }
  std::string mount = value_of(parameters, "mount");
  std::string path = value_of(parameters, "path");
  if (const std::size_t slash = path.find('/'); mount.empty() && slash != std::string::npos) {
    mount = path.substr(0, slash);
    path.erase(0, slash + 1);
  }
  const std::string whole = mount + "/data/" + path;
  const auto is_odd = [](const std::string& part) { return part.empty() || part == "." || part == ".."; };
  if (path.empty() || std::ranges::any_of(split(whole, '/'), is_odd) || value_of(parameters, "field").empty()) {
    throw Error(code::invalid, R"(it needs a `path` such as "secret/git", and a `field` such as "token")");
  }
  return percent_encode(whole, true);
}

class VaultSecrets : public SecretSource {
 public:
  VaultSecrets(Host& host, const Settings& settings) : session_(host, settings) {
    const CheckedSettings checked("secrets-vault", settings);
    refresh_ = checked.duration("refresh", 1min, 5s, 24h, "5s to 24h");
    lifetime_ = checked.duration("lifetime", std::max<Duration>(1h, 2 * refresh_), refresh_, std::chrono::days(30),
                                 "`refresh` to 30d");
  }

  void start(HttpClient& client) override { session_.start(client); }

  FetchedSecret fetch(const SecretParameters& parameters, const std::stop_token& stop) override {
    const std::string path = data_path(parameters);
    const Answer answer = session_.read(path, stop);
    const std::string hint = path.find("/data/data/") == std::string::npos ? "" : " (`path` must leave out data/)";
    // A 404 without Vault's own form of answer may come from a proxy whose Vault is down.
    if (answer.status == 404 && (answer.body.contains("errors") || answer.body.contains("data"))) {
      const bool was_deleted = json::member(json::member(answer.body, "data"), "metadata").is_object();
      throw Error(code::not_found,
                  "Vault has no secret at " + path + hint +
                      (was_deleted ? ", because it has been deleted" : "; it must be in a KV engine of version 2"));
    }
    const json::Json& fields = json::member(json::member(answer.body, "data"), "data");
    if (answer.status != 200 || !fields.is_object()) throw answer.as_error("the read of " + path + hint);
    const json::Json& value = json::member(fields, parameters.at("field").c_str());
    if (!value.is_string()) throw Error(code::not_found, "the secret has no such field, or that is not text");
    // Half of `refresh` is left for a new value to reach the gateway, whose answers are cached briefly.
    return {value.get<std::string>(), refresh_ / 2, lifetime_};
  }

 private:
  Session session_;
  Duration refresh_{};
  Duration lifetime_{};
};

constexpr std::array approle{
    Setting{"role_id", SettingType::text, "The role's id.", true},
    Setting{"secret_id", SettingType::rotating_secret, "Unless the role needs none."},
    Setting{"mount", SettingType::text, "Where the method is enabled. Default: approle."},
};
constexpr std::array kubernetes{
    Setting{"role", SettingType::text, "The role in Vault.", true},
    Setting{"token_file", SettingType::path, "Default: the Pod's service account token."},
    Setting{"mount", SettingType::text, "Where the method is enabled. Default: kubernetes."},
};
constexpr std::array declared_settings{
    Setting{"url", SettingType::text, "Such as https://vault.example:8200.", true},
    Setting{"token", SettingType::rotating_secret, "Logs in with this token."},
    Setting{"approle", SettingType::table, "Logs in with AppRole.", false, approle},
    Setting{"kubernetes", SettingType::table, "Logs in with a service account's token.", false, kubernetes},
    Setting{"namespace", SettingType::text, "The Vault namespace, if any."},
    Setting{"refresh", SettingType::duration, "A new value is in use within this time. Default: 1m."},
    Setting{"lifetime", SettingType::duration, "How long a value is used while Vault is down. Default: 1h."},
    Setting{"timeout", SettingType::duration, "For each request. Default: 5s."},
    plain_http_setting,
};

}  // namespace
}  // namespace sandmoat::vault

const sandmoat::Descriptor sandmoat_plugin{
    .kind = sandmoat::SecretSource::kind,
    .name = "secrets-vault",
    .version = SANDMOAT_VERSION,
    .summary = "Secrets from Vault's KV engine, version 2",
    .settings = sandmoat::vault::declared_settings,
    .create = sandmoat::construct<sandmoat::vault::VaultSecrets>,
};
