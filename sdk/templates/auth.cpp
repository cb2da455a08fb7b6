// An authenticator with a fixed list of people. <sandmoat/auth.hpp> has the contract. To ask a server of your own, keep
// the client that `start` is given, and use `ask_server` from <sandmoat/ask_server.hpp>.
#include <sandmoat/auth.hpp>
#include <sandmoat/digest.hpp>

namespace {

using namespace sandmoat;

class MyAuthenticator : public Authenticator {
 public:
  MyAuthenticator(Host& /*host*/, const Settings& settings) {
    for (const Settings& person : settings.tables("people")) {
      Principal& principal = people_[person.get<std::string>("token_sha256").value_or("")];
      principal.subject = person.get<std::string>("name").value_or("");
      const auto projects = person.get<std::vector<std::string>>("projects");
      if (projects) principal.roles.push_back({AccessRole::member, *projects});
    }
  }

  void start(HttpClient& /*client*/) override {}

  std::optional<Principal> authenticate(const std::string& token) override {
    const auto found = people_.find(sha256_hex(token));
    if (found == people_.end()) return std::nullopt;
    return found->second;
  }

 private:
  std::map<std::string, Principal> people_;  // By the hashes of their tokens.
};

constexpr std::array person{Setting{"name", SettingType::text, "For the audit trail.", true},
                            Setting{"token_sha256", SettingType::text, "The token's hash, in hexadecimal.", true},
                            Setting{"projects", SettingType::texts, "Those of which they are a member."}};
constexpr std::array settings{Setting{"people", SettingType::tables, "Who may call.", false, person}};

}  // namespace

const sandmoat::Descriptor sandmoat_plugin{
    .kind = Authenticator::kind,
    .name = "my-plugin",
    .version = "0.1.0",
    .summary = "Knows a fixed list of people by their tokens",
    .settings = settings,
    .create = construct<MyAuthenticator>,
};
