// A service that greets its caller. <sandmoat/service.hpp> has the contract.
#include <cctype>

#include <sandmoat/service.hpp>

namespace {

using namespace sandmoat;

// GREETER_URL for the route services/greeter, so that each instance of this plugin has a variable of its own.
std::string url_variable(const std::string& route) {
  std::string name;
  for (const unsigned char c : route.substr(route.find('/') + 1)) {
    if (name.empty() && std::isdigit(c) != 0) name += '_';
    name += c == '-' ? '_' : static_cast<char>(std::toupper(c));
  }
  return name + "_URL";
}

class MyService : public Service {
 public:
  MyService(Host& /*host*/, const Settings& settings)
      : greeting_(settings.get<std::string>("greeting").value_or("Hello")) {}

  // A run asks with `--service NAME:times=3`, and a project's `ceiling.grants.NAME.times` bounds that.
  [[nodiscard]] GrantDeclaration declare_grant() const override {
    GrantParameter times;
    times.name = "times";
    times.type = GrantParameter::Type::integer;
    times.help = "It is how often each answer greets.";
    times.least = 1;
    times.most = 100;

    GrantDeclaration declaration;
    declaration.parameters = {times};
    declaration.variables = [](const ServiceGrant& grant, const std::string& url) {
      return Environment{{url_variable(grant.route), url}};
    };
    return declaration;
  }

  void start(HttpClient& /*client*/) override {}

  HttpResponse serve(const ServiceCall& call, const HttpRequest& request) override {
    if (request.method != "GET") throw Error(code::method_not_allowed, "this service takes GET");
    call.record("greet", "");
    std::string text;
    for (std::int64_t i = 0; i < call.grant.get<std::int64_t>("times"); ++i) {
      text += greeting_ + ", " + call.run + " of " + call.project + "\n";
    }
    return text_response(text, "text/plain");
  }

 private:
  std::string greeting_;
};

constexpr std::array settings{Setting{"greeting", SettingType::text, "What to say. Default: Hello."}};

}  // namespace

const sandmoat::Descriptor sandmoat_plugin{
    .kind = Service::kind,
    .name = "my-plugin",
    .version = "0.1.0",
    .summary = "Greets its caller",
    .settings = settings,
    .create = construct<MyService>,
};
