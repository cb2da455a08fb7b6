// The part of `GuestClient` that moves snapshots.
#include "host/sandbox/guest_client.hpp"

namespace sandmoat::host {
namespace {

// The guest may be silent for a while as it pauses processes, or deletes a large tree.
constexpr Duration snapshot_silence = std::chrono::seconds(60);
// A guest that answers slowly on purpose cannot keep a thread and a sandbox for longer than this.
constexpr std::chrono::hours longest_save{1};

class SavedItems : public snapshot::Source {
 public:
  explicit SavedItems(std::unique_ptr<Link> link) : link_(std::move(link)) {}

  std::optional<snapshot::Item> next() override {
    if (left_ > 0) throw wire::malformed();
    const wire::Frame frame = receive();
    if (frame.type == wire::Type::done) return std::nullopt;
    snapshot::Item item = wire::decode<wire::Item>(frame).item;
    left_ = item.data_size();
    return item;
  }

  std::size_t read(std::span<char> buffer) override {
    if (left_ == 0) return 0;
    if (offset_ == piece_.size()) {
      wire::Frame frame = receive();
      if (frame.type != wire::Type::data || frame.payload.empty() || frame.payload.size() > left_) {
        throw wire::malformed();
      }
      piece_ = std::move(frame.payload);
      offset_ = 0;
    }
    const std::size_t size = piece_.copy(buffer.data(), buffer.size(), offset_);
    offset_ += size;
    left_ -= size;
    return size;
  }

 private:
  wire::Frame receive() {
    if (std::chrono::steady_clock::now() > limit_) throw Error(code::sandbox_failed, "saving took more than an hour");
    return link_->receive();
  }

  std::unique_ptr<Link> link_;
  std::chrono::steady_clock::time_point limit_ = std::chrono::steady_clock::now() + longest_save;
  std::uint64_t left_ = 0;  // Of the current file's data, and not yet read.
  std::string piece_;
  std::size_t offset_ = 0;
};

}  // namespace

std::unique_ptr<snapshot::Source> GuestClient::save(const std::stop_token& stop) {
  auto link = open(stop);
  link->set_timeout(std::max(timeout_, snapshot_silence));
  link->set_largest_reply(wire::max_request);
  link->send(wire::Save{});
  return std::make_unique<SavedItems>(std::move(link));
}

void GuestClient::restore(snapshot::Source& items, const std::stop_token& stop) {
  const auto link = open(stop);
  link->set_timeout(std::max(timeout_, snapshot_silence));
  std::string buffer(wire::chunk_size, '\0');
  std::string batch = wire::frame(wire::Restore{});
  const auto send_if_full = [&] {
    if (batch.size() < wire::chunk_size) return;
    link->send_frame(batch);
    batch.clear();
  };
  while (auto item = items.next()) {
    batch += wire::frame(wire::Item{std::move(*item)});
    send_if_full();
    while (const std::size_t size = items.read(buffer)) {
      wire::append_frame(batch, wire::Type::data, {buffer.data(), size});
      send_if_full();
    }
  }
  link->send_frame(batch + wire::frame(wire::Done{}));
  link->expect<wire::Done>();
}

}  // namespace sandmoat::host
