#include "host/rest/stored_answer.hpp"

#include <sstream>

#include <Poco/DeflatingStream.h>
#include <Poco/InflatingStream.h>

#include <sandmoat/streams.hpp>

namespace sandmoat::host {
namespace {

class InflatingReader : public Reader {
 public:
  InflatingReader(std::string compressed, std::unique_ptr<MemoryBudget::Claim> memory)
      : compressed_(std::move(compressed)), memory_(std::move(memory)) {
    plain_.exceptions(std::ios::badbit);
  }

  std::size_t read(std::span<char> buffer) override {
    return static_cast<std::size_t>(plain_.read(buffer.data(), std::ssize(buffer)).gcount());
  }

 private:
  std::istringstream compressed_;
  Poco::InflatingInputStream plain_{compressed_};
  std::unique_ptr<MemoryBudget::Claim> memory_;
};

}  // namespace

StoredAnswer capture_answer(const Response& response) {
  if (!response.body) return {response.status, response.headers, response.text};
  std::ostringstream compressed;
  Poco::DeflatingOutputStream deflating(compressed, Poco::DeflatingStreamBuf::STREAM_ZLIB, Z_BEST_SPEED);
  deflating.exceptions(std::ios::badbit);
  for_each_piece(*blocking_reader(borrowed(*response.body)), [&](std::string_view piece) { deflating << piece; });
  deflating.close();
  return {response.status, response.headers, std::move(compressed).str(), true};
}

Response response_from(const Call& call, StoredAnswer answer, std::unique_ptr<MemoryBudget::Claim> memory) {
  Response response{answer.status, std::move(answer.headers)};
  if (!answer.compressed) {
    response.text = std::move(answer.body);
    return accounted(std::move(response), std::move(memory));
  }
  auto plain = std::make_unique<InflatingReader>(std::move(answer.body), std::move(memory));
  response.body = read_on_lane(std::move(plain), call.parts, call.share);
  return response;
}

}  // namespace sandmoat::host
