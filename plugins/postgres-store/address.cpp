#include "address.hpp"

#include <libpq-fe.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <memory>

#include <sandmoat/descriptors.hpp>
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

std::string escaped(const std::string& text, std::string_view special) {
  std::string result;
  for (const char character : text) {
    if (special.find(character) != std::string_view::npos) result += '\\';
    result += character;
  }
  return result;
}

bool names_a_file(const std::string& key, const std::string& value) {
  constexpr std::array keys{"passfile", "sslcert", "sslcrl", "sslcrldir", "sslkey", "sslrootcert"};
  return std::ranges::find(keys, key) != keys.end() || (key == "host" && value.starts_with('/'));
}

// A file in memory, in the format of libpq's `passfile`.
Fd password_file(const std::string& password) {
  Fd file(checked(::memfd_create("password", MFD_CLOEXEC), "memfd_create"));
  checked(::fchmod(file.get(), 0600), "fchmod");
  if (const int error = write_all(file.get(), "*:*:*:*:" + escaped(password, "\\:") + "\n"); error != 0) {
    throw Error(code::unavailable, "cannot pass the password to libpq: " + errno_text(error));
  }
  return file;
}

}  // namespace

Address::Address(const std::string& given) : options_(parse(given)) {
  options_["client_encoding"] = "UTF8";
  // A server that has vanished must show as an error within seconds, and not when TCP gives up.
  options_.insert({{"application_name", "sandmoat"},
                   {"connect_timeout", "5"},
                   {"tcp_user_timeout", "10000"},
                   {"keepalives_idle", "5"},
                   {"keepalives_interval", "2"}});
  // During a failover the address may lead to a standby. A connection to that would stay read-only.
  options_.insert({"target_session_attrs", "read-write"});
  application_name_ = options_.extract("application_name").mapped();
}

// Poco splits a connection string at every space, even within quotes. So a value is given in a form that has none,
// if it has such a form.
ConnectionString Address::for_poco() const {
  ConnectionString result;
  const auto path_of = [&](Fd file) {
    return "/proc/self/fd/" + std::to_string(result.files.emplace_back(std::move(file)).get());
  };
  auto options = options_;
  for (const auto& [key, value] : options_) {
    if (value.find(' ') == std::string::npos) continue;
    if (key == "options") {
      std::ranges::replace(options[key], ' ', '\t');  // The server splits these at either.
    } else if (key == "password") {
      options["password"] = "";  // This keeps libpq from using PGPASSWORD.
      options["passfile"] = path_of(password_file(value));
    } else if (names_a_file(key, value)) {
      Fd file(::open(value.c_str(), O_PATH | O_CLOEXEC));
      if (file.get() < 0) {
        throw Error(code::unavailable, "cannot open the `" + key + "` of the PostgreSQL store: " + errno_text(errno));
      }
      options[key] = path_of(std::move(file));
    } else {
      result.has_spaces = true;
    }
  }
  for (const auto& [key, value] : options) result.text += key + "='" + escaped(value, "\\'") + "' ";
  return result;
}

}  // namespace sandmoat::postgres
