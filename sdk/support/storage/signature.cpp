#include "signature.hpp"

#include <Poco/DateTimeFormatter.h>

#include <sandmoat/digest.hpp>
#include <sandmoat/setting_helpers.hpp>
#include <sandmoat/text.hpp>

namespace sandmoat::storage {

void sign(HttpRequest& request, const Bucket& bucket, const std::string& body_hash, Time now) {
  const std::string moment = Poco::DateTimeFormatter::format(
      Poco::Timestamp::fromEpochTime(std::chrono::system_clock::to_time_t(now)), "%Y%m%dT%H%M%SZ");
  request.headers["host"] = bucket.server.authority();
  request.headers["x-amz-date"] = moment;
  request.headers["x-amz-content-sha256"] = body_hash;
  if (bucket.session_token) request.headers["x-amz-security-token"] = header_value_of(*bucket.session_token);

  const std::string path = path_in(request.target);
  const std::string query = request.target.substr(std::min(path.size() + 1, request.target.size()));
  std::string canonical = request.method + "\n" + path + "\n" + query + "\n";
  std::string names;
  for (const auto& [name, value] : request.headers) {
    canonical.append(name).append(":").append(value).append("\n");
    names.append(names.empty() ? "" : ";").append(name);
  }
  canonical += "\n" + names + "\n" + body_hash;

  std::string key = "AWS4" + bucket.secret_key.value();
  std::string scope;
  for (const std::string& part : {moment.substr(0, 8), bucket.region, std::string("s3"), std::string("aws4_request")}) {
    key = hmac_sha256(key, part);
    scope.append(scope.empty() ? "" : "/").append(part);
  }
  const std::string text = "AWS4-HMAC-SHA256\n" + moment + "\n" + scope + "\n" + sha256_hex(canonical);
  request.headers["authorization"] = "AWS4-HMAC-SHA256 Credential=" + header_value_of(bucket.access_key) + "/" + scope +
                                     ",SignedHeaders=" + names + ",Signature=" + to_hex(hmac_sha256(key, text));
}

}  // namespace sandmoat::storage
