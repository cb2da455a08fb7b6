#include "host/input/secret_reference.hpp"

#include <cstdlib>

#include <sandmoat/descriptors.hpp>

#include "host/input/quantity.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host {

std::string SecretReference::text() const {
  if (kind == Kind::variable) return "the variable " + quote(name);
  std::vector<std::string> parts;
  for (const auto& [key, value] : parameters) parts.push_back(std::string(key).append(" ").append(value));
  return parts.empty() ? name : name + " (" + printable(join(parts, ", ")) + ")";
}

std::string read_local_secret(const SecretReference& reference) {
  if (reference.kind == SecretReference::Kind::plugin) throw Error(code::invalid, "cannot come from a plugin here");
  if (reference.kind == SecretReference::Kind::variable) {
    const char* set = std::getenv(reference.name.c_str());
    if (set == nullptr) throw Error(code::invalid, "needs " + reference.text() + ", which is not set");
    return checked_secret(set, reference);
  }
  const auto contents = read_file(reference.name, reference.max_size);
  if (!contents) throw Error(code::invalid, "cannot be read from " + reference.name + ": " + errno_text(errno));
  return checked_secret(*contents, reference);
}

std::string checked_secret(std::string_view contents, const SecretReference& reference) {
  if (contents.size() > reference.max_size) {
    throw Error(code::invalid, "is longer than " + format_size(static_cast<std::int64_t>(reference.max_size)) + " in " +
                                   reference.text());
  }
  std::string value = bare_secret(contents);
  if (value.empty()) throw Error(code::invalid, "is empty in " + reference.text());
  return value;
}

std::string bare_secret(std::string_view text) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  return std::string(trim(text));
}

}  // namespace sandmoat::host
