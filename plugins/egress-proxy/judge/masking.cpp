#include "masking.hpp"

#include "reasons.hpp"

namespace sandmoat::egress {
namespace {

// Azure's storage takes the first in place of Range, and old Apache servers take the last.
constexpr auto range_fields = std::to_array<std::string_view>({"x-ms-range", "range", "request-range"});
// Any other name is taken for a mistake, such as `Content-Encoding: UTF-8`, and the body is searched as it is.
constexpr auto gzip_codings = std::to_array<std::string_view>({"deflate", "gzip", "x-gzip"});
constexpr auto other_codings =
    std::to_array<std::string_view>({"br", "bzip2", "compress", "dcb", "dcz", "lzma", "x-compress", "xz", "zstd"});

}  // namespace

std::vector<std::string> secrets_known_to(const Matcher& matcher, const HostPort& server, const Grants& grants,
                                          const Network* relay, std::vector<std::string> secrets) {
  std::erase(secrets, "");
  if (relay != nullptr && !relay->proxy_authorization.empty()) {
    secrets.push_back(relay->proxy_authorization.substr(relay->proxy_authorization.find(' ') + 1));
  }
  bool has_operators = !secrets.empty();
  bool has_callers = false;
  for (const Credential& credential : grants.credentials) {
    if (std::ranges::none_of(credential.hosts, [&](const Rule& rule) { return matcher.covers(rule, server); }))
      continue;
    (credential.from_caller ? has_callers : has_operators) = true;
    for (const std::string& secret : credential.secrets) {
      secrets.push_back(secret);
      // A secret that is too short to search for alone can still be found as part of the whole header value.
      if (secret.size() < Mask::shortest_in_content) secrets.push_back(credential.value);
    }
  }
  if (has_operators && has_callers) {
    throw Error(reason::unmaskable, "this run's own credential is for " + server.text() +
                                        ", and a secret of the operator's is sent that way too");
  }
  return secrets;
}

Masking::Masking(std::vector<std::string> secrets, const Message& request)
    : secrets_(std::move(secrets)),
      head_mask_(secrets_),
      request_fields_{{"Accept-Encoding", "identity"}, {"Accept-Charset", ""}, {"Sec-WebSocket-Extensions", ""}} {
  widen_range(request);
}

void Masking::widen_range(const Message& request) {
  for (const std::string_view name : range_fields) {
    if (request.count(name) == 0) continue;
    asks_for_part_ = true;
    // With other methods, some APIs read the range as the place to write to.
    if (request.method != "GET" || !counts_bytes(request.value(name))) continue;
    if (range_) {
      request_fields_.emplace_back(name, "");
      continue;
    }
    // A request for several ranges goes without any, and so is answered in whole, as any server may choose to do.
    range_ = WideRange::parse(request.value(name), head_mask_.reach());
    request_fields_.emplace_back(name, range_ ? range_->header() : "");
  }
}

void Masking::read_range(const Message& response) {
  const std::string_view content_range = response.value("content-range");
  const bool in_parts = lower(response.value("content-type")).starts_with("multipart/byteranges");
  if (!asks_for_part_ || response.status / 100 != 2 || (!counts_bytes(content_range) && !in_parts)) return;
  if (range_) part_ = range_->part_of(content_range);
  if (!part_) {
    throw Error(reason::unmaskable, "the server's answer is a range of bytes that could hold a piece of a secret");
  }
}

void Masking::read_coding(const Message& response) {
  const auto is_used = [&](std::string_view coding) { return response.lists("content-encoding", coding); };
  const bool gzip = std::ranges::any_of(gzip_codings, is_used);
  const bool several =
      response.count("content-encoding") > 1 || response.value("content-encoding").find(',') != std::string_view::npos;
  if (std::ranges::any_of(other_codings, is_used) || (gzip && several)) {
    throw Error(reason::unmaskable, "the server's answer is compressed in a way that cannot be searched for secrets");
  }
  if (!gzip || (part_ && part_->length == 0)) return;
  if (part_ && !part_->is_from_whole) {
    throw Error(reason::unmaskable, "the server's answer is part of a compressed body, which cannot be searched");
  }
  compressed_ = std::make_unique<CompressedBody>(body_mask_);
}

std::string Masking::begin(const Message& response) {
  body_mask_ = response.status >= 400 ? head_mask_ : Mask(secrets_, Mask::shortest_in_content);
  if (response.framing != Message::Framing::none) {
    read_range(response);
    read_coding(response);
  }
  if (!part_) return incoming_response(response, head_mask_);
  if (part_->length == 0) {
    std::string head = "HTTP/1.1 416 Range Not Satisfiable\r\n";
    append_field(head, "Content-Range", part_->content_range);
    return head;
  }
  // These checksums cover the wider range that we asked for, so they would not match what the sandbox gets.
  return incoming_response(response, head_mask_,
                           {{"Content-Range", part_->content_range}, {"Content-MD5", ""}, {"Content-Digest", ""}});
}

std::optional<std::uint64_t> Masking::length() const { return part_ ? std::optional(part_->length) : std::nullopt; }

void Masking::pass(std::string& piece, bool last) {
  if (compressed_) {
    compressed_->check(piece, last);
  } else {
    body_mask_.overwrite(piece, last);
  }
  if (!part_) return;
  const std::size_t skipped = std::min<std::uint64_t>(part_->skip, piece.size());
  piece.erase(0, skipped);
  piece.resize(std::min<std::uint64_t>(part_->length, piece.size()));
  part_->skip -= skipped;
  part_->length -= piece.size();
  if (last && part_->length > 0) throw Error(reason::bad_gateway, "the server's answer is shorter than its range");
}

}  // namespace sandmoat::egress
