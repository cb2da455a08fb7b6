#include "guest/tail_reader.hpp"
#include "tests/support/helpers.hpp"

namespace sandmoat::guest {
namespace {

TEST(TailReader, ShowsNoPartOfASecretWhereverTheStreamIsCut) {
  const std::string secret = "s3cret-value";
  const std::string whole = "before " + secret + " after";
  const std::string masked = "before " + std::string(secret.size(), '*') + " after";
  for (std::size_t keep = 1; keep <= whole.size(); ++keep) {
    for (std::size_t cut = 0; cut <= whole.size(); ++cut) {
      Output output;
      TailReader reader(output, Channel::out, keep, {secret});
      std::string seen(whole.size(), '?');
      for (const bool complete : {false, true}) {
        output.append(complete ? whole.substr(cut) : whole.substr(0, cut));
        const std::string frame = reader.take(complete);
        if (frame.empty()) continue;
        const auto tail = wire::decode<wire::Tail>({wire::Type::tail, frame.substr(wire::header_size)});
        ASSERT_EQ(tail.bytes, masked.substr(tail.offset, tail.bytes.size())) << keep << " " << cut;
        seen.replace(tail.offset, tail.bytes.size(), tail.bytes);
      }
      ASSERT_EQ(seen.substr(whole.size() - keep), masked.substr(whole.size() - keep)) << keep << " " << cut;
    }
  }
}

}  // namespace
}  // namespace sandmoat::guest
