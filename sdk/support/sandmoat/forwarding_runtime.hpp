#pragma once

#include <sandmoat/cache.hpp>
#include <sandmoat/forwarding.hpp>

namespace sandmoat {

/// The base of a plugin that wraps a runtime.
class ForwardingRuntime : public ForwardingPlugin<Runtime> {
 public:
  using ForwardingPlugin::ForwardingPlugin;

  [[nodiscard]] Resources settle(const Resources& wanted) const override { return inner_->settle(wanted); }
  void start(RuntimeListener& listener) override { inner_->start(listener); }
  void fetch(const std::string& image, const std::function<void(std::string_view)>& progress,
             const std::stop_token& stop) override {
    inner_->fetch(image, progress, stop);
  }
  Sandbox create(const SandboxSpec& spec, const std::stop_token& stop) override { return inner_->create(spec, stop); }
  std::vector<std::string> list() override { return inner_->list(); }
  std::optional<Sandbox> inspect(const std::string& name) override { return inner_->inspect(name); }
  Pedigree pedigree(const std::string& project, const std::string& name) override {
    return inner_->pedigree(project, name);
  }
  std::optional<TokenReview> review(const std::string& token) override { return inner_->review(token); }
  void assign(const std::string& name, const Labels& labels, std::optional<Time> hard_deadline) override {
    inner_->assign(name, labels, hard_deadline);
  }
  void resize(const std::string& name, const Resources& resources) override { inner_->resize(name, resources); }
  void set_allowance(const std::string& project, const Allowance& allowance) override {
    inner_->set_allowance(project, allowance);
  }
  std::optional<Usage> usage(const std::string& name) override { return inner_->usage(name); }
  void remove(const std::string& name) override { inner_->remove(name); }
  Fd connect(const std::string& name, Container container) override { return inner_->connect(name, container); }
  std::vector<Finding> diagnose() override { return inner_->diagnose(); }
};
static_assert(!std::is_abstract_v<ForwardingRuntime>);

/// To change this optional interface, derive from this and override `query`.
class ForwardingDeadlineKeeper : public DeadlineKeeper {
 public:
  explicit ForwardingDeadlineKeeper(DeadlineKeeper& inner) : inner_(inner) {}

  void set_deadline(const std::string& sandbox, Time deadline) override { inner_.set_deadline(sandbox, deadline); }

 protected:
  DeadlineKeeper& inner_;
};
static_assert(!std::is_abstract_v<ForwardingDeadlineKeeper>);

/// To change this optional interface, derive from this and override `query`.
class ForwardingMemoryCapacity : public MemoryCapacity {
 public:
  explicit ForwardingMemoryCapacity(MemoryCapacity& inner) : inner_(inner) {}

  [[nodiscard]] std::int64_t most_memory() const override { return inner_.most_memory(); }
  void require_memory(std::int64_t memory) const override { inner_.require_memory(memory); }

 protected:
  MemoryCapacity& inner_;
};
static_assert(!std::is_abstract_v<ForwardingMemoryCapacity>);

/// To change this optional interface, derive from this and override `query`.
class ForwardingImageCache : public ImageCache {
 public:
  explicit ForwardingImageCache(ImageCache& inner) : inner_(inner) {}

  std::vector<CacheEntry> list() override { return inner_.list(); }
  bool remove(const std::string& id) override { return inner_.remove(id); }
  std::optional<std::string> identify(const std::string& image, const std::string& version) override {
    return inner_.identify(image, version);
  }
  void require_builder() override { inner_.require_builder(); }
  void copy_out(const std::string& image, const std::string& path, const Progress& progress,
                const std::stop_token& stop) override {
    inner_.copy_out(image, path, progress, stop);
  }
  void add(const std::string& image, const std::string& version, const std::string& path,
           const std::stop_token& stop) override {
    inner_.add(image, version, path, stop);
  }

 protected:
  ImageCache& inner_;
};
static_assert(!std::is_abstract_v<ForwardingImageCache>);

/// To change this optional interface, derive from this and override `query`.
class ForwardingLayerCache : public LayerCache {
 public:
  explicit ForwardingLayerCache(LayerCache& inner) : inner_(inner) {}

  std::vector<CacheEntry> list() override { return inner_.list(); }
  bool remove(const std::string& id) override { return inner_.remove(id); }
  bool has(const std::string& layer) override { return inner_.has(layer); }
  bool wants(const std::string& layer, std::int64_t size) override { return inner_.wants(layer, size); }
  void commit(const std::string& sandbox) override { inner_.commit(sandbox); }

 protected:
  LayerCache& inner_;
};
static_assert(!std::is_abstract_v<ForwardingLayerCache>);

}  // namespace sandmoat
