#include "address.hpp"

#include <libpq-fe.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <memory>

namespace sandmoat::postgres {
namespace {

Error bad(const std::string& problem) { return {code::invalid, "`plugin.postgres-store.url` " + problem}; }

std::string escaped(const std::string& text, std::string_view special) {
  std::string result;
  for (const char c : text) result += (special.find(c) == std::string_view::npos ? "" : "\\") + std::string(1, c);
  return result;
}

std::map<std::string, std::string> parse(const std::string& given) {
  char* message = nullptr;
  const std::unique_ptr<PQconninfoOption, decltype(&::PQconninfoFree)> parsed(
      ::PQconninfoParse(given.c_str(), &message), ::PQconninfoFree);
  const std::string cause = message != nullptr ? message : "";
  ::PQfreemem(message);
  if (!parsed) {
    throw bad(cause.starts_with("invalid URI query parameter")
                  ? "has a parameter that libpq does not know; leave out those that are meant for other clients"
                  : "must be a URL such as postgresql://USER:PASSWORD@HOST/DATABASE, with special characters "
                    "percent-encoded");
  }
  std::map<std::string, std::string> options;
  for (const PQconninfoOption* option = parsed.get(); option->keyword != nullptr; ++option) {
    if (option->val != nullptr && *option->val != '\0') options[option->keyword] = option->val;
  }
  return options;
}

}  // namespace

Address::Address(const std::string& given) {
  auto options = parse(given);
  options["client_encoding"] = "UTF8";
  // A server that has vanished must show as an error within seconds, and not when TCP gives up.
  options.insert({{"application_name", "sandmoat"},
                  {"connect_timeout", "5"},
                  {"tcp_user_timeout", "10000"},
                  {"keepalives_idle", "5"},
                  {"keepalives_interval", "2"}});
  for (const auto& [key, value] : options) add(key, value);
}

void Address::add(const std::string& key, const std::string& value) {
  std::string written = value;
  std::string name = key;
  if (key == "options") std::ranges::replace(written, ' ', '\t');  // The server splits at either.
  if (key == "password" && value.find(' ') != std::string::npos) {
    password_file_.reset(checked(::memfd_create("password", MFD_CLOEXEC), "memfd_create"));
    checked(::fchmod(password_file_.get(), 0600), "fchmod");
    write_all(password_file_.get(), "*:*:*:*:" + escaped(value, "\\:") + "\n");
    name = "passfile";
    written = "/proc/self/fd/" + std::to_string(password_file_.get());
  }
  if (written.find(' ') != std::string::npos) {
    throw bad("has a space in its `" + key + "`, where only a password or `options` can have one");
  }
  text_ += (text_.empty() ? "" : " ") + name + "='" + escaped(written, "\\'") + "'";
}

}  // namespace sandmoat::postgres
