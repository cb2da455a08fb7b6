#include "host/input/pem.hpp"

#include <sandmoat/text.hpp>

namespace sandmoat::host {
namespace {

constexpr std::string_view pem_start = "-----BEGIN CERTIFICATE-----";
constexpr std::string_view pem_end = "-----END CERTIFICATE-----";

}  // namespace

std::vector<std::string_view> base64_blocks(std::string_view pem) {
  std::vector<std::string_view> blocks;
  for (std::size_t start = 0; (start = pem.find(pem_start, start)) != std::string_view::npos;) {
    start += pem_start.size();
    const std::size_t end = pem.find('-', start);
    if (end != std::string_view::npos && pem.substr(end).starts_with(pem_end)) {
      blocks.push_back(trim(pem.substr(start, end - start)));
    }
  }
  return blocks;
}

std::string certificates_in(std::string_view pem) {
  std::string certificates;
  for (const std::string_view block : base64_blocks(pem)) {
    certificates.append(pem_start).append("\n").append(block).append("\n").append(pem_end).append("\n");
  }
  std::erase(certificates, '\r');
  return certificates;
}

}  // namespace sandmoat::host
