#pragma once

#include "runtime/coordinator/store/run_imager.hpp"
#include "runtime/core/base/checksum.hpp"
#include "tests/support/memory_file_system.hpp"

namespace troupe::testing {

class memory_store final : public object_store {
public:
  std::map<std::string, std::string> objects;
  /// Called before each call takes effect, and again after. It may throw.
  std::function<void()> around_call = [] {};
  bool ignores_conditions = false;
  std::vector<std::string> written;

  void put(const std::string& key, std::string_view content) override {
    around_call();
    objects[key] = content;
    written.push_back(key);
    around_call();
  }

  bool create(const std::string& key, std::string_view content) override {
    around_call();
    const bool is_new = ignores_conditions || !objects.contains(key);
    if (is_new) objects[key] = content;
    around_call();
    return is_new;
  }

  std::optional<std::string> get(const std::string& key) override {
    around_call();
    return objects.contains(key) ? std::optional{objects.at(key)} : std::nullopt;
  }

  std::vector<std::string> list(const std::string& folder) override {
    around_call();
    std::vector<std::string> names;
    for (const auto& [key, content] : objects)
      if (key.starts_with(folder + "/")) names.push_back(key.substr(folder.size() + 1));
    return names;
  }

  void remove(const std::string& key) override {
    around_call();
    objects.erase(key);
    around_call();
  }

  std::string url() const override { return "memory://run"; }
};

/// `before` is called first, each time.
inline folder_walk walk_of(memory_file_system& disk, const std::function<void()>& before = [] {}) {
  return [&disk, before](const path& folder) {
    before();
    std::map<std::string, file_facts> found;
    for (const std::string& name : disk.all_files())
      if (const path inside = ("/" / path{name}).lexically_relative(folder); stays_inside(inside))
        found[inside] = {checksum_of(disk.contents("/" / path{name}))};
    return found;
  };
}

}  // namespace troupe::testing
