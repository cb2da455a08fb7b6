#include "host/config/secrets.hpp"

#include <atomic>

#include <sandmoat/time.hpp>

#include "core/failures.hpp"

namespace sandmoat::host {
namespace {

using SecretKind = SecretReference::Kind;

constexpr Duration least_fetch_interval = std::chrono::milliseconds(500);
constexpr Duration fetch_retry_interval = std::chrono::seconds(2);

}  // namespace

struct Secrets::Entry {
  Entry(std::string its_key, SecretReference its_reference, Following its_following)
      : key(std::move(its_key)), reference(std::move(its_reference)), following(its_following) {}

  std::string usable_value() {
    const std::scoped_lock lock(mutex);
    if (state != SecretState::expired && system_now() < expires_at) return value;
    throw Error(code::unavailable, "`" + key + "` has expired" + (error.empty() ? "" : ", and " + error));
  }

  // Needs the mutex held.
  [[nodiscard]] SecretNews news() const {
    const bool will_expire = state == SecretState::stale && expires_at != Time::max();
    return {key, reference.text(), state, error, will_expire ? std::optional(expires_at) : std::nullopt};
  }

  const std::string key;
  const SecretReference reference;
  const Following following;
  std::atomic<std::uint64_t> attempts = 0;
  std::mutex mutex;
  std::uint64_t last_applied = 0;
  std::string value;  // Empty until it is first read.
  std::string first_value;
  SecretState state = SecretState::expired;
  std::string error;
  Time fetch_at;
  Time expires_at = Time::max();
};

class Secrets::Reader : public SecretReader {
 public:
  explicit Reader(std::shared_ptr<Secrets> secrets) : secrets_(std::move(secrets)) {}

  RotatingSecret open(const std::string& key, const SecretReference& reference, Following following) override {
    if (reference.kind == SecretKind::variable) {
      return {reference.text(), [value = read_local_secret(reference)] { return value; }};
    }
    if (const auto failure = failures_.find(key); failure != failures_.end()) throw Error(failure->second);
    try {
      if (!held_.contains(key)) held_.emplace(key, secrets_->open(key, reference, following, down_));
    } catch (const Error& error) {
      failures_.emplace(key, error);
      throw;
    }
    return {reference.text(), [entry = held_.at(key)] { return entry->usable_value(); }};
  }

 private:
  std::shared_ptr<Secrets> secrets_;
  // These two go by key.
  std::map<std::string, std::shared_ptr<Entry>> held_;
  std::map<std::string, Error> failures_;
  std::map<std::string, Error> down_;
};

std::shared_ptr<SecretReader> Secrets::new_reader() { return std::make_shared<Reader>(shared_from_this()); }

std::shared_ptr<Secrets::Entry> Secrets::open(const std::string& key, const SecretReference& reference,
                                              Following following, std::map<std::string, Error>& down) {
  std::unique_lock lock(mutex_);
  std::weak_ptr<Entry>& known = entries_[{key, reference.text()}];
  std::shared_ptr<Entry> entry = known.lock();
  if (!entry) known = entry = std::make_shared<Entry>(key, reference, following);
  lock.unlock();
  // A plugin that is down does not block a reload while its value is still good. A missing file is a mistake to mend.
  const auto failure = refresh(*entry, down, {});
  const std::scoped_lock reading(entry->mutex);
  if (failure && (reference.kind == SecretKind::file || entry->state == SecretState::expired)) throw Error(*failure);
  return entry;
}

std::optional<Error> Secrets::refresh(Entry& entry, std::map<std::string, Error>& down, const std::stop_token& stop) {
  const SecretReference& reference = entry.reference;
  const bool is_file = reference.kind == SecretKind::file;
  const Time asked_at = system_now();
  const std::uint64_t attempt = ++entry.attempts;
  FetchedSecret fetched;
  const auto failure = core::error_from([&] {
    if (down.contains(reference.name)) throw Error(down.at(reference.name));
    fetched = is_file ? FetchedSecret{read_local_secret(reference)} : sources_.fetch(reference, stop);
  });
  if (stop.stop_requested()) return failure;
  if (failure && failure->code() == code::unavailable) {
    down.try_emplace(reference.name, code::unavailable,
                     "cannot be read, because " + reference.name + " is not answering");
  }

  const std::scoped_lock lock(entry.mutex);
  if (attempt < entry.last_applied) return failure;  // A reload has asked meanwhile, and has the newer answer.
  entry.last_applied = attempt;
  const SecretState before = entry.state;
  const bool is_new_value = !failure && fetched.value != entry.value;
  const bool is_first = entry.value.empty();
  if (failure) {
    entry.error = failure->what();
    entry.fetch_at = system_now() + fetch_retry_interval;
    const bool is_gone = before == SecretState::expired || failure->code() == code::not_found ||
                         (is_file && entry.following == Following::strictly);
    entry.state = is_gone ? SecretState::expired : SecretState::stale;
  } else {
    entry.error.clear();
    entry.value = std::move(fetched.value);
    if (is_first) entry.first_value = entry.value;
    const bool is_unused = entry.following == Following::no && entry.value != entry.first_value;
    entry.state = is_unused ? SecretState::needs_restart : SecretState::current;
    if (!is_file) {
      const Duration good_for = std::min<Duration>(fetched.good_for, std::chrono::years(100));
      entry.expires_at = asked_at + good_for;
      entry.fetch_at = asked_at + std::max(std::min(fetched.refresh_in, good_for / 2), least_fetch_interval);
    }
  }
  if (!is_first && (is_new_value || entry.state != before)) announce(entry);
  return failure;
}

void Secrets::announce(const Entry& entry) {
  const std::scoped_lock lock(mutex_);
  news_.push_back(entry.news());
}

std::vector<std::shared_ptr<Secrets::Entry>> Secrets::entries() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(entries_, [](const auto& known) { return known.second.expired(); });
  std::vector<std::shared_ptr<Entry>> all;
  for (const auto& [name, known] : entries_) {
    if (auto entry = known.lock()) all.push_back(std::move(entry));
  }
  return all;
}

// A file is read by its path each time, so it does not matter whether it was rewritten, replaced or linked anew.
void Secrets::check_files_and_expiry() {
  std::map<std::string, Error> none;
  for (const auto& entry : entries()) {
    if (entry->reference.kind == SecretKind::file) refresh(*entry, none, {});
    const std::scoped_lock lock(entry->mutex);
    if (entry->state == SecretState::expired || system_now() < entry->expires_at) continue;
    entry->state = SecretState::expired;
    if (entry->error.empty()) entry->error = "could not be fetched again in time";
    announce(*entry);
  }
}

void Secrets::fetch_due(const std::stop_token& stop) {
  std::multimap<Time, std::shared_ptr<Entry>> due;  // Those that expire first come first.
  for (auto& entry : entries()) {
    const std::scoped_lock lock(entry->mutex);
    if (entry->reference.kind == SecretKind::plugin && entry->fetch_at <= system_now())
      due.emplace(entry->expires_at, entry);
  }
  for (const auto& [expires_at, entry] : due) {
    std::map<std::string, Error> none;
    if (!stop.stop_requested()) refresh(*entry, none, stop);
  }
}

std::vector<SecretNews> Secrets::take_news() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(news_, {});
}

std::vector<SecretNews> Secrets::census() {
  std::vector<SecretNews> all;
  for (const auto& entry : entries()) {
    const std::scoped_lock lock(entry->mutex);
    all.push_back(entry->news());
  }
  return all;
}

}  // namespace sandmoat::host
