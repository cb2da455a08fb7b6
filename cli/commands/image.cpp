#include <sandmoat/time.hpp>

#include "cli/commands/list.hpp"
#include "cli/copy/input.hpp"
#include "cli/records.hpp"
#include "cli/signals.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"
#include "host/server/engine.hpp"

namespace sandmoat::cli {
namespace {

// Images are the operator's alone, so these commands work on the state folder itself, and never through a server.
struct ImageHost {
  explicit ImageHost(const host::Overrides& overrides)
      : config(host::load_config(overrides, host::Role::embedded)), engine(config, read_build_context) {}

  host::TemplateCache cache() { return {engine.preparer(), engine.runtime(), engine.kept(), config.policy}; }

  host::Config config;
  host::Engine engine;
};

void print_cached(const std::vector<host::CachedItem>& cached, bool json) {
  constexpr std::array users{"", "template", "snapshot", "sandbox"};
  Json items = Json::array();
  for (const host::CachedItem& item : cached) {
    const std::string user = users.at(static_cast<std::size_t>(item.user));
    items.push_back({{"id", item.id},
                     {"kind", item.kind == host::CachedItem::Kind::image ? "image" : "setup"},
                     {"name", item.name},
                     {"size", item.size},
                     {"used_at", format_time(item.used_at)},
                     {"used_by", user.empty() ? Json() : Json(user)}});
  }
  print_items(items, json, {"KIND", "SIZE", "LAST USED", "USED BY", "NAME"}, [](const Json& item) {
    Row cells = columns({"kind", "used_at", "used_by", "name"})(item);
    cells.insert(cells.begin() + 1, format_size(item.at("size")));
    return cells;
  });
}

struct ImageListCommand : Command {
  bool json = false;
  host::Overrides overrides;

  void declare(Flags& flags) override {
    declare_json(flags, json);
    declare_config(flags, overrides);
    declare_host(flags, overrides);
  }

  [[nodiscard]] int execute() const override {
    print_cached(ImageHost(overrides).cache().list(), json);
    return 0;
  }
};

struct ImageBuildCommand : Command {
  std::vector<std::string> templates;
  bool force = false;
  host::Overrides overrides;

  void declare(Flags& flags) override {
    flags.repeated("--template", templates, "NAME", "Only this template. Default: all of them");
    declare_image(flags, overrides);
    flags.toggle("--force", force, "Build the Containerfile and run the setup again, even if they are cached");
    declare_config(flags, overrides);
    declare_host(flags, overrides);
  }

  [[nodiscard]] std::vector<std::string> chosen_in(const core::Policy& policy) const {
    if (!templates.empty()) return templates;
    if (!overrides.image.empty()) return {core::default_name};
    std::vector<std::string> names;
    for (const auto& [name, base] : policy.templates) {
      if (!base.image.empty() || core::needs_preparing(base)) names.push_back(name);
    }
    return names;
  }

  [[nodiscard]] int execute() const override {
    const Interruption interruption;
    ImageHost local(overrides);
    const std::vector<std::string> names = chosen_in(local.config.policy);
    if (names.empty()) say("no template has an `image` or a `setup`, so there is nothing to build");
    return run_interruptible(interruption, [&] {
      for (const std::string& name : names) {
        const core::Template& base = core::find_template(local.config.policy, name);
        local.engine.preparer().complete(
            {.template_name = name, .base = base, .again = force, .steps = say, .output = say}, interruption.token());
        say("the template " + name + " is ready");
      }
    });
  }
};

struct ImagePruneCommand : Command {
  bool all = false;
  bool json = false;
  host::Overrides overrides;

  void declare(Flags& flags) override {
    flags.toggle("--all", all, "Also remove what a template names, if no sandbox or snapshot uses it");
    declare_json(flags, json);
    declare_config(flags, overrides);
    declare_host(flags, overrides);
  }

  [[nodiscard]] int execute() const override {
    const std::vector<host::CachedItem> removed = ImageHost(overrides).cache().prune(all);
    if (json || !removed.empty()) print_cached(removed, json);
    std::int64_t size = 0;
    for (const host::CachedItem& item : removed) size += item.size;
    say(removed.empty() ? "there is nothing to remove" : "removed " + format_size(size));
    return 0;
  }
};

}  // namespace

CommandEntry image_list_command() {
  return entry_for<ImageListCommand>("image list", "List the cached images, and what each template's setup left");
}

CommandEntry image_build_command() {
  return entry_for<ImageBuildCommand>("image build", "Fetch or build the templates' images, and run their setup");
}

CommandEntry image_prune_command() {
  return entry_for<ImagePruneCommand>("image prune", "Remove the cached images and setups that nothing uses");
}

}  // namespace sandmoat::cli
