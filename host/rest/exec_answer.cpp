#include "host/rest/exec_answer.hpp"

#include <sandmoat/base64.hpp>
#include <sandmoat/streams.hpp>

#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

constexpr std::size_t slice_size = 48 * KiB;  // A multiple of three, so that Base64 pads only the last.

class ExecJson : public PieceReader {
 public:
  ExecJson(ExecResult result, Encoding encoding) : result_(std::move(result)), encoding_(encoding) {
    Json ending{{"timed_out", result_.process.timed_out},
                {"truncated", result_.out.truncated || result_.err.truncated}};
    add_shortcomings(ending, result_.process.shortcomings);
    sections_ = {
        {{R"({"exit_code":)" + std::to_string(result_.process.status.exit_code) + R"(,"stdout":")", result_.out.bytes},
         {R"(","stderr":")", result_.err.bytes},
         {R"(",)" + to_text(ending).substr(1) + "\n", {}}}};
  }

 protected:
  std::string next_piece() override {
    for (Section& section : sections_) {
      if (!section.syntax.empty()) return std::exchange(section.syntax, "");
      if (!section.output.empty()) return encode_slice(section.output);
    }
    return "";
  }

 private:
  // Some JSON, and then the inside of a string.
  struct Section {
    std::string syntax;
    std::string_view output;
  };

  [[nodiscard]] std::string encode_slice(std::string_view& output) const {
    std::string_view slice = output.substr(0, slice_size);
    if (encoding_ == Encoding::text && slice.size() < output.size()) slice.remove_suffix(unfinished_utf8(slice));
    output.remove_prefix(slice.size());
    if (encoding_ == Encoding::base64) return to_base64(slice);
    const std::string quoted = to_text(slice);
    return quoted.substr(1, quoted.size() - 2);
  }

  ExecResult result_;
  Encoding encoding_;
  std::array<Section, 3> sections_;
};

}  // namespace

void add_shortcomings(Json& object, const Shortcomings& shortcomings) {
  if (!shortcomings.limits_reached.empty()) object["limits_reached"] = shortcomings.limits_reached;
  if (!shortcomings.left_running.empty()) object["left_running"] = shortcomings.left_running;
  if (!shortcomings.refused.empty()) object["refused"] = shortcomings.refused;
  if (shortcomings.unfinished) object["unfinished"] = true;
}

Response exec_answer(const Call& call, ExecResult result, Encoding encoding) {
  const bool is_small = result.out.bytes.size() + result.err.bytes.size() <= slice_size;
  auto json = std::make_unique<ExecJson>(std::move(result), encoding);
  if (is_small) return plain_response(read_all(json.get(), 1, "the answer"), "application/json");
  return call.download(std::move(json), "application/json");
}

}  // namespace sandmoat::host
