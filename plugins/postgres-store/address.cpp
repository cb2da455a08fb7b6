#include "address.hpp"

#include <libpq-fe.h>

#include <memory>

#include <sandmoat/http_helpers.hpp>

namespace sandmoat::postgres {
namespace {

Error bad(const std::string& problem) { return {code::invalid, "`plugin.postgres-store.url` " + problem}; }

Error malformed() {
  return bad("must be a URL such as postgresql://USER:PASSWORD@HOST/DATABASE, with special characters percent-encoded");
}

std::map<std::string, std::string> parse(const std::string& given) {
  char* message = nullptr;
  const std::unique_ptr<PQconninfoOption, decltype(&::PQconninfoFree)> parsed(
      ::PQconninfoParse(given.c_str(), &message), ::PQconninfoFree);
  const std::string cause = message != nullptr ? message : "";
  ::PQfreemem(message);
  if (cause.starts_with("invalid URI query parameter")) {
    throw bad("has a parameter that libpq does not know; leave out those that are meant for other clients");
  }
  if (!parsed) throw malformed();
  std::map<std::string, std::string> options;
  for (const PQconninfoOption* option = parsed.get(); option->keyword != nullptr; ++option) {
    if (option->val != nullptr && *option->val != '\0') options[option->keyword] = option->val;
  }
  // After a bare @ or / in a password, the rest of that lands in these, which an error would show.
  if (value_of(options, "host").find('@', 1) != std::string::npos ||
      value_of(options, "port").find_first_not_of("0123456789,") != std::string::npos ||
      (given.starts_with("postgres") && value_of(options, "dbname").find('@') != std::string::npos)) {
    throw malformed();
  }
  return options;
}

}  // namespace

Address::Address(const std::string& given, Duration longest_statement)
    : options(parse(given)), timeout(longest_statement) {
  options["client_encoding"] = "UTF8";
  // A server that has vanished must show as an error within seconds, and not when TCP gives up.
  options.insert({{"application_name", "sandmoat"},
                  {"connect_timeout", "5"},
                  {"tcp_user_timeout", "10000"},
                  {"keepalives_idle", "5"},
                  {"keepalives_interval", "2"}});
  // During a failover the address may lead to a standby. A connection to that would stay read-only.
  options.insert({"target_session_attrs", "read-write"});
}

}  // namespace sandmoat::postgres
