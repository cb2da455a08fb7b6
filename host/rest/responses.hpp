#pragma once

#include "core/json.hpp"
#include "host/async/memory_budget.hpp"
#include "host/async/workers.hpp"
#include "host/control/page.hpp"
#include "host/net/message.hpp"
#include "host/rest/parts.hpp"

namespace sandmoat::host {

/// The kernel takes an answer of this size at once. A larger one stays in memory until its caller has read it.
inline constexpr std::size_t max_unaccounted_bytes = 256 * KiB;

Response plain_response(std::string text, const char* content_type, int status = 200);
Response json_response(const Json& body, int status = 200);
Response stream_response(std::unique_ptr<Body> body, const char* content_type);
inline Response no_content() { return {.status = 204}; }
/// An RFC 9457 problem document.
Response problem_response(const Error& error, const std::string& run = "");

Json cursor_or_null(const std::optional<std::int64_t>& cursor);

template <class Item, class Present>
Response page_response(const Page<Item>& page, Present present) {
  Json items = Json::array();
  for (const Item& item : page.items) items.push_back(present(item));
  return json_response({{"items", std::move(items)}, {"next", cursor_or_null(page.next)}});
}

/// Keeps `memory` claimed until the caller has read the response's text.
Response accounted(Response response, std::unique_ptr<MemoryBudget::Claim> memory);

/// For a reader that blocks, but never for a sandbox's code or a client. It takes a thread only while it reads a piece.
std::unique_ptr<Body> read_on_lane(std::unique_ptr<Reader> reader, const ApiParts& parts, const std::string& project);

}  // namespace sandmoat::host
