// A service that greets its caller. <sandmoat/service.hpp> has the contract.
#include <sandmoat/service.hpp>

namespace {

using namespace sandmoat;

class MyService : public Service {
 public:
  MyService(Host& /*host*/, const Settings& settings)
      : greeting_(settings.get<std::string>("greeting").value_or("Hello")) {}

  void start(HttpClient& /*client*/) override {}

  HttpResponse serve(const ServiceCall& call, const HttpRequest& request) override {
    if (request.method != "GET") throw Error(code::method_not_allowed, "this service takes GET");
    call.record("greet", "");
    return text_response(greeting_ + ", " + call.run + " of " + call.project + "\n", "text/plain");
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
