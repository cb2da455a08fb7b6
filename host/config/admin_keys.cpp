#include "host/config/admin_keys.hpp"

#include <algorithm>
#include <filesystem>

#include "host/input/environment.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

constexpr const char* key_variable = "SANDMOAT_ADMIN_KEY";
constexpr const char* key_problem = "must be 16 to 1024 printable ASCII characters, with no space";

bool is_usable_key(const std::string& key) {
  return key.size() >= 16 && key.size() <= 1024 && std::ranges::all_of(key, [](char c) { return c > ' ' && c <= '~'; });
}

std::string name_of_source(const SecretReference& reference) {
  if (reference.kind == SecretReference::Kind::variable) return reference.name;
  if (reference.kind == SecretReference::Kind::file) return std::filesystem::path(reference.name).filename();
  return reference.text();
}

std::string read_key_name(const Field& field) {
  std::string name = field.text(128).value_or("");
  if (field && (name.empty() || printable(name) != name)) field.fail("must be text, with no control character");
  return name;
}

}  // namespace

std::vector<AdminKey> read_admin_keys(const Field& list,
                                      const std::function<void(std::size_t index, const Error&)>& on_unusable) {
  std::vector<AdminKey> keys;
  std::vector<std::size_t> unnamed;
  if (const std::string key = bare_secret(variable(key_variable)); !key.empty()) {
    if (!is_usable_key(key)) throw Error(code::invalid, std::string(key_variable) + " " + key_problem);
    unnamed.push_back(keys.size());
    keys.push_back({key, std::string("admin:") + key_variable});
  }
  const std::size_t first_listed = keys.size();
  for (const Field& item : list.items(100)) {
    const SecretReference reference = item.secret_reference("name");
    const std::string name = read_key_name(item["name"]);
    if (name.empty()) unnamed.push_back(keys.size());
    AdminKey& key = keys.emplace_back(AdminKey{"", "admin:" + (name.empty() ? name_of_source(reference) : name)});
    try {
      // Whoever deletes or empties its file means to revoke the key.
      std::string secret = item.open_secret(reference, Following::strictly).value();
      if (!is_usable_key(secret)) item.fail(key_problem);
      key.secret = std::move(secret);
    } catch (const Error& error) {
      if (!on_unusable) throw;
      on_unusable(keys.size() - 1 - first_listed, error);
    }
  }
  // Several keys without names are told apart by their sources.
  if (unnamed.size() == 1) keys.at(unnamed.front()).actor = "admin";
  return keys;
}

}  // namespace sandmoat::host
