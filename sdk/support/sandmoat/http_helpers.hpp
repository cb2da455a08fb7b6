#pragma once

#include <sandmoat/http.hpp>
#include <sandmoat/streams.hpp>
#include <sandmoat/text.hpp>

/// Reading requests and URLs, and making responses.
namespace sandmoat {

HttpResponse text_response(std::string text, const char* content_type, int status = 200);

/// Reads an http or https URL with no user name, password or fragment. A trailing slash stays in its path.
std::optional<Url> parse_url(std::string_view text, const Matcher& matcher);

/// The URL's path and query, as a request has them.
std::string request_target(const Url& url);

/// Whether the URL leads to this machine, so that it needs no TLS.
bool is_loopback(const Url& url);

/// The value of a header or a parameter, or empty.
std::string value_of(const std::map<std::string, std::string>& values, const std::string& name);

/// Digits only. Empty for anything else, or for more than fits.
std::optional<std::int64_t> whole_number(std::string_view text);

/// Escapes all but unreserved characters, and slashes if `keep_slashes`.
std::string percent_encode(std::string_view text, bool keep_slashes = false);

/// Throws for a broken escape or a NUL.
std::string percent_decode(std::string_view text);

/// A target's path, still encoded.
std::string path_in(const std::string& target);

/// A target's parameters, decoded. Throws for one that is not among `known`, or is given twice.
std::map<std::string, std::string> parameters_in(const std::string& target, const std::vector<std::string_view>& known);

}  // namespace sandmoat
