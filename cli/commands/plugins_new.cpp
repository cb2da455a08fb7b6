#include <sys/stat.h>

#include <filesystem>
#include <map>

#include "cli/commands/list.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"
#include "host/install/install.hpp"

namespace sandmoat::cli {
namespace {

constexpr std::string_view placeholder = "my-plugin";

std::string from_template(const std::string& file, const std::string& name) {
  const std::string path = host::helper_dir() + "/templates/" + file;
  auto text = read_file(path, 1 * MiB);
  if (!text) throw file_error(path, errno);
  for (std::size_t at = 0; (at = text->find(placeholder, at)) != std::string::npos; at += name.size()) {
    text->replace(at, placeholder.size(), name);
  }
  return *text;
}

// The line of `[plugins]` that puts the library to use.
std::string line_naming(const std::string& kind, const std::string& library) {
  const std::map<std::string, std::string> lists{{"service", R"(services = ["drive", )"},
                                                 {"auth", "auth = ["},
                                                 {"secrets", "secrets = ["},
                                                 {"policy", "policies = ["},
                                                 {"sink", "sinks = ["}};
  return lists.contains(kind) ? lists.at(kind) + library + "]" : kind + " = " + library;
}

struct PluginsNewCommand : Command {
  std::vector<std::string> kind_and_name;

  void declare(Flags& flags) override {
    flags.arguments("KIND_NAME", kind_and_name, 2, 2,
                    "Its kind: runtime, store, epoch_store, egress, harness, service, auth, secrets, policy or sink. "
                    "Then its name");
  }

  [[nodiscard]] int execute() const override {
    const std::vector<std::string> kinds{"runtime", "store", "epoch_store", "egress", "harness",
                                         "service", "auth",  "secrets",     "policy", "sink"};
    const std::string& kind = kind_and_name.at(0);
    const std::string& name = kind_and_name.at(1);
    if (std::ranges::count(kinds, kind) == 0) {
      throw Error(code::invalid, "the kind must be one of " + join(kinds, ", ") + ", not " + quote(kind));
    }
    if (!is_dns_label(name)) {
      throw Error(code::invalid,
                  quote(name) + " is not a plugin's name: use lower-case letters, digits and inner dashes");
    }
    std::vector<std::string> taken = host::catalogue().bundled();
    taken.insert(taken.end(),
                 {"all", "clean", "help", "install", "package", "preinstall", "test"});  // CMake reserves these.
    if (std::ranges::count(taken, name) > 0)
      throw Error(code::conflict, "the name " + name + " is taken; choose another");

    const char* check = kind == "runtime" ? "check-runtime.toml" : "check.toml";
    const std::map<std::string, std::string> files{{"CMakeLists.txt", from_template("CMakeLists.txt", name)},
                                                   {"check.toml", from_template(check, name)},
                                                   {"plugin.cpp", from_template(kind + ".cpp", name)}};
    const std::string folder = "./" + name;
    checked(::mkdir(folder.c_str(), 0777), folder);
    for (const auto& [file, text] : files) {
      const std::string path = folder + "/" + file;
      const Fd made(checked(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666), path));
      if (const int failure = write_all(made.get(), text); failure != 0) throw file_error(path, failure);
    }

    const std::string prefix = std::filesystem::path(host::helper_dir()).parent_path().parent_path();
    const std::string library = "\"" + std::filesystem::absolute(name).string() + "/build/" + name + ".so\"";
    print(printable("Made " + folder + ". Build and check it:\n\n  cmake -S " + name + " -B " + name +
                        "/build -DCMAKE_PREFIX_PATH='" + prefix + "'\n  cmake --build " + name +
                        "/build\n  ctest --test-dir " + name +
                        "/build --output-on-failure\n\nThen name it in the configuration:\n\n  [plugins]\n  " +
                        line_naming(kind, library) + "\n",
                    true));
    return 0;
  }
};

}  // namespace

CommandEntry plugins_new_command() {
  return entry_for<PluginsNewCommand>("plugins new", "Write a small working plugin into ./NAME");
}

}  // namespace sandmoat::cli
