// Storage in an S3 bucket. A folder is an empty object in it, under a reserved name, since servers disagree on keys
// that end in a slash.
#include <random>

#include <Poco/DOM/AutoPtr.h>
#include <Poco/DOM/DOMParser.h>
#include <Poco/DOM/Document.h>
#include <Poco/DateTimeFormat.h>
#include <Poco/DateTimeParser.h>

#include <sandmoat/digest.hpp>
#include <sandmoat/pause.hpp>

#include "paths.hpp"
#include "reserve.hpp"
#include "signature.hpp"

namespace sandmoat::storage {
namespace {

using namespace std::chrono_literals;
using Document = Poco::AutoPtr<Poco::XML::Document>;
using Node = Poco::XML::Node;
using Parameters = std::map<std::string, std::string>;

constexpr const char* keeper = ".sandmoat-folder";
constexpr std::int64_t part_size = 8 * MiB;
constexpr std::size_t max_parts = 10'000;
constexpr Duration answer_timeout = 60s;

std::string text_at(const Node* node, const std::string& path) {
  const Node* found = node->getNodeByPath(path);
  return found != nullptr ? found->innerText() : "";
}

std::int64_t seconds_in(const std::string& format, const std::string& text) {
  Poco::DateTime time;
  int zone = 0;
  return Poco::DateTimeParser::tryParse(format, text, time, zone) ? time.timestamp().epochTime() : 0;
}

std::string unquoted(std::string tag) {
  std::erase(tag, '"');
  return tag;
}

struct Request {
  std::string method;
  std::string key;  // Empty for the bucket.
  Parameters parameters;
  Headers headers;
  std::stop_token stop;
  std::function<std::unique_ptr<Reader>()> body;  // It is asked for at each try.
  std::int64_t length = 0;
  std::string hash = sha256_hex("");
  std::stop_token stop_retrying;  // Unlike `stop`, it lets a try that is under way finish.
};

// Counts the failures of one request, and waits between its tries.
class Retries {
 public:
  /// A server that answers is given longer to recover than one that cannot be reached.
  static constexpr int after_an_error = 9;
  static constexpr int without_an_answer = 3;

  explicit Retries(const Request& request)
      : stop_(request.stop.stop_possible() ? request.stop : request.stop_retrying) {}

  /// False if the request has already been repeated `most` times, or its caller has gone.
  bool wait(int most) {
    if (++failures_ > most) return false;
    const Duration longest = std::min<Duration>(100ms * (1U << static_cast<unsigned>(failures_)), 10s);
    std::random_device random;
    return pause(Duration(std::uniform_int_distribution(longest.count() / 2, longest.count())(random)), stop_);
  }

 private:
  std::stop_token stop_;
  int failures_ = 0;
};

class S3 : public Storage {
 public:
  S3(Bucket bucket, HttpClient& client, Host& host, std::string scratch)
      : bucket_(std::move(bucket)), client_(client), host_(host), scratch_(std::move(scratch)) {}

  [[nodiscard]] std::string location() const override {
    return bucket_.server.server.text() + "/" + bucket_.name + "/" + bucket_.prefix;
  }

  void walk(const std::string& key, const Visit& visit) override {
    for_each_object(key, [&](Entry object) {
      if (object.path.ends_with('/') || name_of(object.path) == keeper) {
        object = {parent_of(object.path), true, 0, object.modified};
      }
      visit(object);
    });
  }

  std::optional<Entry> find(const std::string& key) override {
    const HttpResponse answer = send({"HEAD", key}, {404});
    // SeaweedFS answers for its own folders too.
    if (answer.status == 404 || value_of(answer.headers, "content-type").ends_with("unix-directory"))
      return std::nullopt;
    return Entry{key, false, whole_number(value_of(answer.headers, "content-length")).value_or(0),
                 seconds_in(Poco::DateTimeFormat::HTTP_FORMAT, value_of(answer.headers, "last-modified")),
                 unquoted(value_of(answer.headers, "etag"))};
  }

  std::unique_ptr<Reader> read(const Entry& file, std::int64_t first, std::int64_t length,
                               const std::stop_token& stop) override {
    if (length == 0) return std::make_unique<StringReader>("");
    Request request{.method = "GET", .key = file.path, .stop = stop};
    if (length < file.size) {
      request.headers["range"] = "bytes=" + std::to_string(first) + "-" + std::to_string(first + length - 1);
    }
    HttpResponse answer = send(request, {404, 416});
    const bool same = answer.status < 300 && unquoted(value_of(answer.headers, "etag")) == file.version &&
                      whole_number(value_of(answer.headers, "content-length")) == length;
    return same ? std::move(answer.body) : nullptr;
  }

  std::unique_ptr<Upload> upload(const std::string& key, bool lasting, const std::stop_token& stop) override {
    return std::make_unique<Parts>(*this, key, lasting, stop);
  }

  void abandon(const std::string& key) override {
    const auto page = ask({"GET", "", {{"uploads", ""}, {"prefix", whole_key(key)}}});
    for (const Node* item = page->documentElement()->firstChild(); item != nullptr; item = item->nextSibling()) {
      if (item->nodeName() != "Upload" || text_at(item, "Key") != whole_key(key)) continue;
      drain(send({"DELETE", key, {{"uploadId", text_at(item, "UploadId")}}}, {404}));
    }
  }

  void make_folder(const std::string& key) override { drain(send({"PUT", joined(key, keeper)})); }

  void remove(const std::string& key, bool folder) override { remove_objects(objects_of(key, folder)); }

  // All are copied before any is removed, so a failure loses nothing. Nor is one removed that has arrived meanwhile.
  void move(const std::string& from, const std::string& to, bool folder) override {
    const std::vector<std::string> objects = objects_of(from, folder);
    for (const std::string& object : objects) {
      const std::string target = to + object.substr(from.size());
      if (object.ends_with('/')) {
        make_folder(parent_of(target));
        continue;
      }
      const std::string source = "/" + bucket_.name + "/" + percent_encode(whole_key(object), true);
      ask({"PUT", target, {}, {{"x-amz-copy-source", source}}});
    }
    remove_objects(objects);
  }

 private:
  // One object, which is sent whole if it is no larger than a part.
  class Parts : public Upload {
   public:
    Parts(S3& s3, std::string key, bool lasting, std::stop_token stop)
        : s3_(s3),
          key_(std::move(key)),
          lasting_(lasting),
          stop_(std::move(stop)),
          spool_(stored(::open(s3.scratch_.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600), s3.scratch_)) {}
    ~Parts() override {
      try {
        if (!id_.empty()) drain(s3_.send({"DELETE", key_, {{"uploadId", id_}}}, {404}));
      } catch (const Error& error) {
        s3_.host_.log(LogLevel::warning, std::string("an unfinished upload stays in the bucket: ") + error.what());
      }
    }

    void write(std::string_view bytes) override {
      while (!bytes.empty()) {
        if (spooled_ == part_size) send_part();
        const std::string_view piece = bytes.substr(0, static_cast<std::size_t>(part_size - spooled_));
        write_stored(spool_, piece, s3_.scratch_);
        if (lasting_) require_reserve(spool_);
        hash_.add(piece);
        spooled_ += std::ssize(piece);
        bytes.remove_prefix(piece.size());
      }
    }

    void prepare() override {
      if (!id_.empty()) send_part();
    }

    std::string commit() override {
      if (id_.empty()) return put({}, {});
      const std::string list = "<CompleteMultipartUpload>" + parts_ + "</CompleteMultipartUpload>";
      const auto answer = s3_.ask({.method = "POST",
                                   .key = key_,
                                   .parameters = {{"uploadId", id_}},
                                   .body = [&] { return std::make_unique<StringReader>(list); },
                                   .length = std::ssize(list),
                                   .hash = sha256_hex(list),
                                   .stop_retrying = stop_});
      id_.clear();
      return unquoted(text_at(answer, "//ETag"));
    }

   private:
    std::string put(const Parameters& parameters, const std::stop_token& stop) {
      const auto body = [this] {
        return std::make_unique<FileReader>(Fd(::fcntl(spool_.get(), F_DUPFD_CLOEXEC, 0)), 0, spooled_);
      };
      const HttpResponse answer = s3_.send({"PUT", key_, parameters, {}, stop, body, spooled_, hash_.finish(), stop_});
      drain(answer);
      return unquoted(value_of(answer.headers, "etag"));
    }

    void send_part() {
      if (++count_ > max_parts) throw Error(code::too_large, "a file in a bucket can have at most 78GiB");
      if (id_.empty())
        id_ = text_at(s3_.ask({.method = "POST", .key = key_, .parameters = {{"uploads", ""}}, .stop_retrying = stop_}),
                      "//UploadId");
      if (id_.empty()) throw Error(code::unavailable, "the bucket did not start an upload");
      const std::string number = std::to_string(count_);
      const std::string tag = put({{"partNumber", number}, {"uploadId", id_}}, stop_);
      parts_ += "<Part><PartNumber>" + number + "</PartNumber><ETag>\"" + tag + "\"</ETag></Part>";
      stored(::lseek(spool_.get(), 0, SEEK_SET), s3_.scratch_);
      spooled_ = 0;
      hash_ = {};
    }

    S3& s3_;
    std::string key_;
    bool lasting_;
    std::stop_token stop_;
    Fd spool_;
    std::int64_t spooled_ = 0;
    Sha256 hash_;
    std::string id_;
    std::size_t count_ = 0;
    std::string parts_;
  };

  [[nodiscard]] std::string whole_key(const std::string& key) const { return joined(bucket_.prefix, key); }

  static std::string drain(const HttpResponse& answer) {
    try {
      return read_all(answer.body.get(), 16, "its answer");
    } catch (const Error& error) {
      throw Error(code::unavailable, std::string("the bucket: ") + error.what());
    }
  }

  static Document parse(const std::string& text) {
    try {
      return Poco::XML::DOMParser().parseString(text.substr(std::min(text.find('<'), text.size())));
    } catch (const Poco::Exception&) {
      return Poco::makeAuto<Poco::XML::Document>();
    }
  }

  [[nodiscard]] Error failure(const Request& request, int status, const Node* answer) const {
    return {code::unavailable, "the bucket " + bucket_.name + " answered " + std::to_string(status) + " to " +
                                   request.method + " /" + request.key + ": " + text_at(answer, "/Error/Code") + " " +
                                   text_at(answer, "/Error/Message")};
  }

  HttpResponse send_once(const Request& request) {
    HttpRequest made{request.method, bucket_.server.path, request.headers, nullptr, request.stop};
    if (!request.key.empty()) made.target += "/" + percent_encode(whole_key(request.key), true);
    if (made.target.empty()) made.target = "/";
    for (char mark = '?'; const auto& [name, value] : request.parameters) {
      made.target += std::exchange(mark, '&') + name + "=" + percent_encode(value);
    }
    sign(made, bucket_, request.hash, host_.now());
    if (request.method == "PUT" || request.method == "POST")
      made.headers["content-length"] = std::to_string(request.length);
    const std::unique_ptr<Reader> body = request.body ? request.body() : nullptr;
    made.body = body.get();
    return client_.send(bucket_.server, made, answer_timeout);
  }

  // Sends the request until `take` has had an answer whose status is a success or `expected`. `take` returns the
  // document of an error that it finds within such an answer, and otherwise null.
  void exchange(const Request& request, const std::vector<int>& expected,
                const std::function<Document(HttpResponse&)>& take) {
    Retries retries(request);
    while (true) {
      int status = 0;
      Document error;
      try {
        HttpResponse answer = send_once(request);
        status = answer.status;
        error = status < 300 || std::ranges::count(expected, status) > 0 ? take(answer) : parse(drain(answer));
      } catch (const Error&) {
        if (!retries.wait(Retries::without_an_answer)) throw;
        continue;
      }
      if (error.isNull()) return;
      const bool may_pass = status < 300 || status == 429 || (status >= 500 && status != 501) ||
                            text_at(error, "/Error/Code") == "RequestTimeout";
      if (!may_pass || !retries.wait(Retries::after_an_error)) throw failure(request, status, error);
    }
  }

  HttpResponse send(const Request& request, const std::vector<int>& expected = {}) {
    HttpResponse taken;
    exchange(request, expected, [&](HttpResponse& answer) {
      taken = std::move(answer);
      return Document();
    });
    return taken;
  }

  // A slow request can fail after its status has been sent.
  Document ask(const Request& request) {
    Document document;
    exchange(request, {}, [&](const HttpResponse& answer) {
      document = parse(drain(answer));
      if (document->documentElement() == nullptr)
        throw Error(code::unavailable, "the bucket's answer is not XML; is the endpoint right?");
      return document->getNodeByPath("/Error") != nullptr ? document : Document();
    });
    return document;
  }

  void for_each_object(const std::string& folder, const std::function<void(Entry)>& visit) {
    const std::size_t cut = whole_key(folder).size() - folder.size();
    Parameters parameters{{"list-type", "2"}, {"prefix", whole_key(folder) + "/"}};
    do {
      const auto page = ask({"GET", "", parameters});
      const Node* result = page->getNodeByPath("/ListBucketResult");
      if (result == nullptr) throw Error(code::unavailable, "the bucket's answer is no list; is the endpoint right?");
      for (const Node* item = result->firstChild(); item != nullptr; item = item->nextSibling()) {
        const std::string key = item->nodeName() == "Contents" ? text_at(item, "Key") : "";
        if (!key.starts_with(parameters["prefix"])) continue;
        visit({key.substr(cut), false, whole_number(text_at(item, "Size")).value_or(0),
               seconds_in("%Y-%m-%dT%H:%M:%S", text_at(item, "LastModified")), unquoted(text_at(item, "ETag"))});
      }
      const bool more = text_at(result, "IsTruncated") == "true";
      parameters["continuation-token"] = more ? text_at(result, "NextContinuationToken") : "";
      if (more && parameters["continuation-token"].empty())
        throw Error(code::unavailable, "the bucket's list is cut short, and does not say how it goes on");
    } while (!parameters["continuation-token"].empty());
  }

  void remove_objects(const std::vector<std::string>& keys) {
    for (const std::string& key : keys) drain(send({"DELETE", key}, {404}));
  }

  std::vector<std::string> objects_of(const std::string& key, bool folder) {
    if (!folder) return {key};
    std::vector<std::string> keys;
    for_each_object(key, [&](Entry object) { keys.push_back(std::move(object.path)); });
    std::ranges::reverse(keys);
    return keys;
  }

  Bucket bucket_;
  HttpClient& client_;
  Host& host_;
  std::string scratch_;
};

}  // namespace

std::unique_ptr<Storage> bucket_storage(Bucket bucket, HttpClient& client, Host& host, std::string scratch) {
  return std::make_unique<S3>(std::move(bucket), client, host, std::move(scratch));
}

}  // namespace sandmoat::storage
