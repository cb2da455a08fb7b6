#include "cli/login.hpp"

#include <thread>

#include "cli/client.hpp"
#include "cli/commands/list.hpp"
#include "cli/records.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"

namespace sandmoat::cli {
namespace {

std::string choose_provider(const Client& client, const std::optional<std::string>& asked) {
  if (asked) return *asked;
  std::vector<std::string> names;
  for (const Json& item : client.all_items("/v1/sign-in")) names.push_back(item.at("name"));
  if (names.size() == 1) return names.front();
  if (names.empty()) {
    throw Error(code::unsupported, "this server has no sign-in for people; put one of its keys in SANDMOAT_API_KEY");
  }
  throw Error(code::invalid, "name one of this server's providers with `--provider`: " + join(names, ", "));
}

// Returns the server's answer once the person has signed in.
Json follow_device_flow(const Client& client, const std::string& path) {
  using Seconds = std::chrono::duration<double>;
  const Json begun = client.call("POST", path + "/device", Json::object());
  const Json& complete = begun.at("verification_uri_complete");
  say("open " + plain(complete.is_null() ? begun.at("verification_uri") : complete) + " in a browser, and " +
      (complete.is_null() ? "enter" : "confirm") + " the code " + plain(begun.at("user_code")));
  const auto give_up_at = std::chrono::steady_clock::now() + Seconds(begun.at("expires_in").get<double>());
  Seconds interval(begun.at("interval").get<double>());
  while (std::chrono::steady_clock::now() < give_up_at) {
    std::this_thread::sleep_for(interval);
    Json answer = client.call("POST", path + "/token", {{"device_code", begun.at("device_code")}});
    if (answer.at("status") == "signed_in") return answer;
    if (answer.at("status") == "slow_down") interval += Seconds(5);
  }
  throw Error(code::unauthorized, "the code expired before anyone confirmed it");
}

std::string describe_roles(const Json& roles) {
  std::vector<std::string> parts;
  for (const Json& one : roles) {
    parts.push_back(plain(one.at("role")) + (one.at("projects").empty() ? "" : " of " + listed(one.at("projects"))));
  }
  return join(parts, "; ");
}

struct LoginCommand : Command {
  std::optional<std::string> provider;
  bool print_token = false;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    flags.value("--provider", provider, "NAME", "Which sign-in to use, if the server has several");
    flags.toggle("--print-token", print_token, "Only print the token of the present sign-in, for another client");
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    const ServerChoice server = choose_server(connection);
    SavedLogin login(server.state_dir, server.url);
    const Client client(server.url);
    if (print_token) {
      if (!login.exists())
        throw Error(code::unauthorized, "you are not signed in to " + server.url + "; run `sandmoat login`");
      print(login.token(client.handler(), {}) + "\n");
      return 0;
    }
    const std::string name = choose_provider(client, provider);
    const Json answer = follow_device_flow(client, sign_in_path(name));
    login.save(name, answer);
    const Json& caller = answer.at("caller");
    say("signed in to " + server.url + " as " + plain(caller.at("actor")) + ": " + describe_roles(caller.at("roles")));
    if (!host::variable("SANDMOAT_API_KEY").empty())
      say("SANDMOAT_API_KEY is set, and commands use that until you unset it");
    return 0;
  }
};

struct LogoutCommand : Command {
  ConnectionOptions connection;

  void declare(Flags& flags) override { connection.declare(flags); }

  [[nodiscard]] int execute() const override {
    const ServerChoice server = choose_server(connection);
    if (!SavedLogin(server.state_dir, server.url).remove()) say("you were not signed in to " + server.url);
    return 0;
  }
};

}  // namespace

CommandEntry login_command() { return entry_for<LoginCommand>("login", "Sign in to a server through its provider"); }

CommandEntry logout_command() { return entry_for<LogoutCommand>("logout", "Forget the sign-in to a server"); }

}  // namespace sandmoat::cli
