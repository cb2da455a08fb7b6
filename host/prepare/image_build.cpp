#include "host/prepare/image_build.hpp"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include <ranges>

#include <sandmoat/streams.hpp>

#include "protocol/tree/walker.hpp"
#include "protocol/wire/printable.hpp"

namespace sandmoat::host {
namespace {

constexpr std::int64_t usual_build_disk = 20 * GiB;
constexpr std::size_t max_named_secrets = 20;

// Each pair of arguments is the name of a base image in the Containerfile, and its folder in bases/. buildah is kept
// from the machine's settings, and may pull nothing. Its own kind of isolation only gives each step the image as its
// root, with no capability to leave it. What confines the build is the sandbox, whose network and resolver the steps
// use.
constexpr const char* build_script = R"script(
export CONTAINERS_CONF=/dev/null CONTAINERS_REGISTRIES_CONF=/dev/null CONTAINERS_STORAGE_CONF=$PWD/storage.conf
printf '[storage]\ndriver = "vfs"\ngraphroot = "%s/storage"\nrunroot = "%s/run"\n' "$PWD" "$PWD" >storage.conf
echo '{"default": [{"type": "insecureAcceptAnything"}]}' >policy.json
buildah() { verb=$1; shift; command buildah --default-mounts-file /dev/null "$verb" --signature-policy policy.json "$@"; }
left=$#
while [ $left -gt 0 ]; do
  id=$(buildah pull --quiet "oci:bases/$2:image")
  set -- "$@" --build-context "$1=container-image://$id"
  shift 2
  left=$((left - 2))
done
rm -r bases
mkdir -p context
buildah build --isolation chroot --cap-drop SYS_CHROOT --security-opt seccomp=unconfined --pull-never --layers=false \
  --ulimit "nofile=$(ulimit -Hn)" --ulimit "nproc=$(sed -n 's/^Max processes *\([^ ]*\).*/\1/p' /proc/self/limits | sed 's/unlimited/-1/')" \
  --network host --dns "$(sed -n 's/^nameserver //p' /etc/resolv.conf)" --file Containerfile --tag oci-archive:image.tar "$@" context
)script";

// Half of what is free leaves room for the image itself. Where there is no disk, a build gets what a run does.
std::optional<std::int64_t> build_disk_of(const core::Template& base, const std::string& scratch) {
  if (base.setup.build_disk) return base.setup.build_disk;
  struct statfs disk{};
  checked(::statfs(scratch.c_str(), &disk), scratch);
  if (disk.f_type == TMPFS_MAGIC) return base.limits.disk;
  const auto half = static_cast<std::int64_t>(disk.f_bavail) * disk.f_frsize / 2;
  return std::min(usual_build_disk, half / MiB * MiB);
}

void put_tree(GuestClient& guest, const std::string& folder, tree::Source& entries) {
  const wire::Put request{.folder = folder};
  block_on(guest.put(request, &entries));
}

void put_text(GuestClient& guest, const std::string& path, const std::string& text) {
  const std::unique_ptr<Body> contents = body_of(std::make_shared<StringReader>(text));
  const tree::Entry file{.path = path, .size = text.size()};
  block_on(guest.put_one(file, contents.get()));
}

void get_file(OwnRun& run, const std::string& name, const std::string& path, const std::stop_token& stop) {
  const auto most = static_cast<std::uint64_t>(run.record().resources.disk.value_or(0));
  const auto entries = run.guest().get({.path = name, .max_bytes = most}, stop);
  const auto entry = entries->next();
  if (!entry || entry->kind != tree::Kind::file) throw Error(code::sandbox_failed, "the build left no image");
  const Fd file(checked(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), path));
  for_each_piece(*entries, [&](std::string_view piece) {
    if (const int failure = write_all(file.get(), piece); failure != 0) throw file_error(path, failure);
  });
}

}  // namespace

void ImageBuild::perform(const OwnRun::Parts& parts, ImageCache& images, const ProgressLine& steps,
                         const ProgressLine& output, const std::stop_token& stop) const {
  images.require_builder();
  steps("building " + inputs.path());
  const std::string bases = scratch + "/bases";
  checked(::mkdir(bases.c_str(), 0700), bases);
  Command build{.argv = {"sh", "-ec", build_script, "build"}};
  std::map<std::string, std::string> folders;
  for (const auto& [name, image] : inputs.images()) {
    const auto [folder, is_new] = folders.emplace(image, std::to_string(folders.size()));
    if (is_new) images.copy_out(image, tree::join(bases, folder->second), steps, stop);
    build.argv.insert(build.argv.end(), {name, folder->second});
  }

  // The sandbox has the machine's programs, for buildah, and none of the template's variables and mounts.
  core::Template builder{.limits = base.limits, .setup = {.allow = base.setup.allow, .timeout = base.setup.timeout}};
  builder.limits.disk = build_disk_of(base, scratch);
  const std::string archive = scratch + "/image.tar";
  {
    OwnRun run(parts, template_name, {builder, {}, SandboxUse::build_image}, stop);
    Fd folder(checked(::open(scratch.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC), scratch));
    tree::Walker layouts({std::move(folder), "bases"}, "bases");
    put_tree(run.guest(), "", layouts);
    const std::unique_ptr<BuildContext> context = inputs.context();
    put_tree(run.guest(), "context", *context);
    for (const std::string& path : context->secrets() | std::views::take(max_named_secrets)) {
      steps("left out of the context, as a possible secret that git does not track: " + wire::printable(path));
    }
    put_text(run.guest(), "Containerfile", inputs.text());
    run.execute("the build of " + inputs.path(), build, output);
    get_file(run, "image.tar", archive, stop);
  }
  steps("unpacking " + inputs.path());
  images.add(inputs.path(), version, archive, stop);
}

}  // namespace sandmoat::host
