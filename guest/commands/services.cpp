// The commands that ask the gateway about the run, its drive and the web.
#include <sys/stat.h>

#include <filesystem>

#include <nlohmann/json.hpp>

#include "guest/commands/commands.hpp"
#include "guest/commands/gateway.hpp"
#include "protocol/tree/writer.hpp"

namespace sandmoat::guest::commands {
namespace {

std::string plain(const Json& value) { return tame(value.is_string() ? value.get<std::string>() : value.dump()); }

// Each member on a line, or each item of one that is a list.
void print_members(const Arguments& arguments, const Json& record, std::initializer_list<std::string> names) {
  Json chosen;
  for (const std::string& name : names) chosen[name] = record.at(name);
  if (arguments.has("--json")) return print_json(chosen);
  for (const std::string& name : names) {
    const Json& value = chosen.at(name);
    const std::string label = name + std::string(18 - name.size(), ' ');
    if (value.empty()) print(label + "none\n");
    for (const Json& item : value.is_structured() || value.is_null() ? value : Json::array({value})) {
      print(label + plain(item.is_object() && item.size() == 1 ? item.front() : item) + "\n");
    }
  }
}

std::string drive_url(std::string path, bool folder = false) {
  if (path.starts_with("drive:")) path.erase(0, std::strlen("drive:"));
  path = tree::normalize(path.erase(0, path.find_first_not_of('/')));
  return "/drive/" + percent_encode(path, true) + (folder && !path.empty() ? "/" : "");
}

bool is_folder_on_drive(const std::string& path) {
  try {
    return !get_json(drive_url(path, true) + "?limit=1").is_null();
  } catch (const Error& error) {
    if (error.code() != code::not_found && error.code() != code::conflict) throw;
    return false;
  }
}

}  // namespace

Json get_json(const std::string& target) {
  return Json::parse(read_all(ask({"GET", target}).body.get(), 16, "the answer"));
}

void print_json(const Json& value) { print(value.dump(2) + "\n"); }

void whoami(const Arguments& arguments) {
  Json run = get_json("/run");
  run["sandbox"] = Json(run.at("sandbox").at("name"));
  print_members(arguments, run, {"id", "project", "task", "agent", "sandbox", "identity", "expires_at"});
}

void grants(const Arguments& arguments) {
  Json run = get_json("/run");
  if (const Json drive = run.at("drive"); !arguments.has("--json")) {
    run["drive"] = plain(drive.at("access")) + (drive.at("prefix") == "" ? "" : " under " + plain(drive.at("prefix")));
  }
  print_members(arguments, run, {"allow", "credentials", "models", "drive", "connectors", "search", "services"});
}

void budget(const Arguments& arguments) {
  Json run = get_json("/run");
  std::tm deadline{};
  ::strptime(plain(run.at("expires_at")).c_str(), "%FT%TZ", &deadline);
  run["seconds_left"] = ::timegm(&deadline) - std::time(nullptr);
  run["drive_bytes_left"] = nullptr;
  if (run.at("drive").at("access") == "write") {
    const Json usage = get_json("/drive/?limit=1").at("usage");
    run["drive_bytes_left"] = std::max<std::int64_t>(usage.value("quota", 0L) - usage.value("bytes", 0L), 0);
  }
  if (!arguments.has("--json") && run.at("tokens_left").is_null()) {
    run["tokens_left"] = run.at("models").empty() ? "it has no model" : "no limit";
  }
  print_members(arguments, run, {"seconds_left", "tokens_left", "drive_bytes_left"});
}

void web_search(const Arguments& arguments) {
  const Json found = get_json("/search?q=" + percent_encode(arguments.text()) +
                              "&limit=" + percent_encode(arguments.value("--limit", "10")));
  if (arguments.has("--json")) return print_json(found);
  if (found.at("items").empty()) print("Nothing was found.\n");
  for (const Json& item : found.at("items")) {
    print(plain(item.at("title")) + "\n    " + plain(item.at("url")) + "\n    " + plain(item.at("snippet")) + "\n");
  }
}

void drive_ls(const Arguments& arguments) {
  Json items = Json::array();
  for (Json cursor = ""; !cursor.is_null();) {
    Json page = get_json(drive_url(arguments.word(0), true) + "?cursor=" + percent_encode(cursor.get<std::string>()));
    items.insert(items.end(), page["items"].begin(), page["items"].end());
    cursor = page["next"];
  }
  if (arguments.has("--json")) return print_json({{"items", items}, {"next", nullptr}});
  for (const Json& item : items) {
    const bool file = item.at("type") == "file";
    print(plain(item.at("name")) + (file ? "\t" + plain(item.at("size")) + "\t" + plain(item.at("modified")) : "/") +
          "\n");
  }
}

void drive_get(const Arguments& arguments) {
  namespace fs = std::filesystem;
  const std::string url = drive_url(arguments.word(0));
  if (url.ends_with('/')) throw Error(code::invalid, "name a file");
  const HttpResponse response = ask({"GET", url});
  if (arguments.word(1) == "-") return for_each_piece(*response.body, write_out);
  fs::path to = fs::absolute(arguments.word(1, "."));
  if (fs::is_directory(to) || !to.has_filename()) to /= percent_decode(url.substr(url.rfind('/') + 1));
  fs::create_directories(to.parent_path());
  tree::Writer writer(Fd(checked(::open(to.parent_path().c_str(), O_PATH | O_CLOEXEC), to.native())));
  writer.begin({to.filename()});
  for_each_piece(*response.body, [&](std::string_view piece) { writer.write(piece); });
  writer.finish();
}

void drive_put(const Arguments& arguments) {
  const std::string source = arguments.word(0);
  std::string path = arguments.word(1);
  if (path.ends_with('/') || is_folder_on_drive(path)) {
    if (source == "-") throw Error(code::invalid, "what comes from stdin needs a file's name");
    path += "/" + source.substr(source.rfind('/') + 1);
  }
  if (std::filesystem::is_directory(source))
    throw Error(code::invalid, source + " is a folder; use `rclone copy` with drive:");
  const Fd file(checked(source == "-" ? ::dup(STDIN_FILENO) : ::open(source.c_str(), O_RDONLY | O_CLOEXEC), source));
  FdReader body(file.get(), source);
  ask({"PUT", drive_url(path), {}, &body});
}

void drive_rm(const Arguments& arguments) {
  if (arguments.has("--all")) {
    if (!arguments.words.empty()) throw Error(code::invalid, "--all empties the whole drive, and takes no path");
    ask({"DELETE", "/drive/?all=true"});
    return;
  }
  // A path that leads to the root may come from a variable that was not set.
  if (drive_url(arguments.word(0)) == "/drive/")
    throw Error(code::invalid, "name a file or a folder; only --all empties the whole drive");
  ask({"DELETE", drive_url(arguments.word(0)) + "?recursive=" + (arguments.has("--recursive") ? "true" : "false")});
}

void drive_search(const Arguments& arguments) {
  const Json found =
      get_json(drive_url(arguments.value("--under"), true) + "?search=" + percent_encode(arguments.text()) +
               "&limit=" + percent_encode(arguments.value("--limit", "20")));
  if (arguments.has("--json")) return print_json(found);
  if (found.at("items").empty()) print("Nothing was found.\n");
  for (const Json& item : found.at("items")) {
    print(plain(item.at("path")) + (item.at("snippet") == "" ? "" : "\n    " + plain(item.at("snippet"))) + "\n");
  }
  if (found.at("complete") != true) print("Some files were searched only in part, or by their names alone.\n");
}

}  // namespace sandmoat::guest::commands
