#include "host/prepare/preparer.hpp"

#include <filesystem>

#include <sandmoat/digest.hpp>

#include "host/prepare/image_build.hpp"

namespace sandmoat::host {
namespace {

// The pool asks every second. It gets an old answer for long enough that reading a context takes little of the time.
constexpr int pool_rest_factor = 50;
constexpr std::chrono::minutes pool_rest_after_failure{1};

core::PendingPreparation settled_with(const std::function<core::Prepared()>& work) {
  std::packaged_task<core::Prepared()> task(work);
  task();
  return task.get_future().share();
}

core::Prepared wait_for_result(const core::PendingPreparation& pending, const std::stop_token& stop) {
  while (pending.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) {
    if (stop.stop_requested()) throw Error(code::unavailable, "the template was not prepared in time");
  }
  return pending.get();
}

}  // namespace

Preparer::Preparer(Parts parts)
    : parts_(std::move(parts)), images_(offered_by<ImageCache>(parts_.setups.runtime)), setups_(parts_.setups) {}

Preparer::Recipe Preparer::recipe_for(Request request) const {
  if (!request.steps) request.steps = [this](std::string_view line) { host().log(LogLevel::info, line); };
  Recipe recipe{std::move(request)};
  if (!recipe.request.base.builds_image) return recipe;
  if (images_ == nullptr || !parts_.read_folder) throw Error(code::unsupported, "this host cannot build an image");
  const std::vector hidden{host().state_dir(), parts_.setups.config_file};
  recipe.inputs = std::make_shared<const BuildInputs>(recipe.request.base.image, parts_.read_folder, hidden);
  recipe.image_version = recipe.inputs->digest();
  return recipe;
}

// Empty if the image has yet to be fetched or built. A runtime that keeps no images itself knows only the name.
std::optional<std::string> Preparer::image_of(const Recipe& recipe) const {
  const std::string& name = recipe.request.base.image;
  return images_ == nullptr ? name : images_->identify(name, recipe.image_version);
}

std::optional<core::Prepared> Preparer::find(const Recipe& recipe) {
  const core::Template& base = recipe.request.base;
  const auto image = image_of(recipe);
  if (!image) return std::nullopt;
  if (base.setup.scripts.empty()) return core::Prepared{recipe.image_version};
  const auto result = setups_.find(setups_.name_for(base, *image), recipe.request.image);
  if (!result || setups_.wants_layer(*result)) return std::nullopt;
  return core::Prepared{recipe.image_version, result->record.id};
}

core::PendingPreparation Preparer::begin(Request request) {
  try {
    Recipe recipe = recipe_for(std::move(request));
    const auto found = recipe.request.again ? std::nullopt : find(recipe);
    return found ? settled_with([&] { return *found; }) : start_job(std::move(recipe));
  } catch (const std::exception&) {
    return settled_with([]() -> core::Prepared { throw; });
  }
}

core::PendingPreparation Preparer::begin_for_pool(const std::string& template_name, const core::Template& base) {
  const std::string question = setups_.name_for(base, base.image);
  const Time asked = host().now();
  if (const std::scoped_lock lock(mutex_); pool_answers_[template_name].question == question) {
    PoolAnswer& earlier = pool_answers_[template_name];
    if (!core::is_over(earlier.pending)) return earlier.pending;
    if (!earlier.has_failed && core::error_from([&] { earlier.pending.get(); })) {
      earlier.has_failed = true;
      earlier.good_until = asked + pool_rest_after_failure;
    }
    if (asked < earlier.good_until) return earlier.pending;
  }
  core::PendingPreparation pending = begin({template_name, base});
  const std::scoped_lock lock(mutex_);
  pool_answers_[template_name] = {question, pending, asked + pool_rest_factor * (host().now() - asked)};
  return pending;
}

core::Prepared Preparer::complete(const Request& request, const std::stop_token& stop) {
  if (core::needs_preparing(request.base)) return wait_for_result(begin(request), stop);
  if (!request.base.image.empty())
    parts_.setups.runtime.fetch(request.base.image, recipe_for(request).request.steps, stop);
  return {};
}

core::PendingPreparation Preparer::start_job(Recipe recipe) {
  const Request& request = recipe.request;
  const std::string key =
      setups_.name_for(request.base, request.base.image + recipe.image_version + request.image.value_or(""));
  const std::scoped_lock lock(mutex_);
  std::erase_if(jobs_, [](const auto& job) { return core::is_over(job.second); });
  if (const auto under_way = jobs_.find(key); under_way != jobs_.end()) return under_way->second;
  const auto job = std::make_shared<std::packaged_task<core::Prepared()>>(
      [this, recipe = std::move(recipe)] { return perform(recipe); });
  core::PendingPreparation pending = job->get_future().share();
  parts_.workers.post(Pool::transfers, core::host_project, [job] { (*job)(); });
  return jobs_[key] = pending;
}

core::Prepared Preparer::perform(const Recipe& recipe) {
  const Request& request = recipe.request;
  if (recipe.inputs) {
    build_image(recipe);
  } else if (!request.base.image.empty()) {
    parts_.setups.runtime.fetch(request.base.image, request.steps, stopping_.get_token());
  }
  return {recipe.image_version, request.base.setup.scripts.empty() ? "" : run_setup(recipe)};
}

void Preparer::build_image(const Recipe& recipe) {
  namespace fs = std::filesystem;
  const Request& request = recipe.request;
  const std::string name = sha256_hex(request.base.image).substr(0, 32);
  const ScopeGuard turn = take_turn(name, recipe);
  if (!request.again && image_of(recipe)) return;

  const std::string scratch = host().state_dir() + "/builds/" + name;
  fs::remove_all(scratch);  // A host that was killed may have left it.
  fs::create_directories(scratch);
  const ScopeGuard clean_up([&] {
    std::error_code ignored;
    fs::remove_all(scratch, ignored);
  });
  const ImageBuild build{request.template_name, request.base, *recipe.inputs, recipe.image_version, scratch};
  build.perform(parts_.setups.running, *images_, request.steps, request.output, stopping_.get_token());
}

std::string Preparer::run_setup(const Recipe& recipe) {
  const Request& request = recipe.request;
  const std::stop_token stop = stopping_.get_token();
  const std::string name = setups_.name_for(request.base, image_of(recipe).value_or(""));
  const core::OwnSandbox sandbox{request.base, {recipe.image_version}};
  const ScopeGuard turn = take_turn(name, recipe);
  auto result = setups_.find(name, request.image);
  if (!result || request.again) {
    result = setups_.make(name, request.template_name, sandbox, request.steps, request.output, stop);
  }
  if (setups_.wants_layer(*result)) setups_.make_layer(*result, request.template_name, sandbox, stop);
  return result->record.id;
}

ScopeGuard Preparer::take_turn(const std::string& name, const Recipe& recipe) const {
  const Request& request = recipe.request;
  const StoreLocks locks{parts_.host_id, host(), parts_.setups.running.store};
  const auto say_so = [&] { request.steps("waiting while another prepares the template " + request.template_name); };
  return locks.take(name, request.base.setup.timeout + core::restore_limit, say_so, stopping_.get_token());
}

// On Kubernetes, only a Pod shows which image a tag means now. If that has changed, the scripts are run again.
void Preparer::install(const Sandbox& sandbox, const core::Template& base, const core::Prepared& prepared,
                       GuestClient& guest, const std::stop_token& stop) {
  Snapshot result = setups_.get(prepared.setup);
  if (images_ == nullptr && result.image != sandbox.image) {
    result = setups_.get(complete({value_of(sandbox.labels, "template"), base, sandbox.image}, stop).setup);
  }
  if (result.image != sandbox.image) {
    throw Error(code::sandbox_failed, "the template's `setup` ran on " + result.image + ", but this sandbox got " +
                                          sandbox.image + "; try again, or name the image by its digest");
  }
  setups_.install(result, sandbox, guest, stop);
}

Preparer::Cached Preparer::cached_for(const core::Template& base) {
  const auto image = image_of(recipe_for({.base = base}));
  if (!image || base.setup.scripts.empty()) return {image.value_or("")};
  const auto result = setups_.find(setups_.name_for(base, *image), std::nullopt);
  return {*image, result ? result->record.id : ""};
}

}  // namespace sandmoat::host
