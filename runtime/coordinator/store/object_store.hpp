#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runtime/coordinator/machine/outlet_helper.hpp"

namespace troupe {

/// The objects below one URL. An object is there whole or not at all. A call that throws `outlet_error` may have taken
/// effect all the same.
class object_store {
public:
  virtual ~object_store() = default;
  virtual void put(const std::string& key, std::string_view content) = 0;
  /// Returns false, and writes nothing, if there is such an object.
  virtual bool create(const std::string& key, std::string_view content) = 0;
  virtual std::optional<std::string> get(const std::string& key) = 0;
  /// The names right below a folder, sorted.
  virtual std::vector<std::string> list(const std::string& folder) = 0;
  virtual void remove(const std::string& key) = 0;

  virtual std::string url() const = 0;
  /// How many calls it is best given at once.
  virtual int lanes() const { return 1; }

  /// Calls `work` with each number below `count`, on that many threads. It throws what the first of them has thrown.
  void in_lanes(std::size_t count, const std::function<void(std::size_t)>& work) const;
};

/// Whatever fsspec can open.
class fsspec_store final : public object_store {
public:
  fsspec_store(std::string url, std::shared_ptr<outlet_helper> helper, double patience_secs = 60);

  void put(const std::string& key, std::string_view content) override;
  bool create(const std::string& key, std::string_view content) override;
  std::optional<std::string> get(const std::string& key) override;
  std::vector<std::string> list(const std::string& folder) override;
  void remove(const std::string& key) override;
  std::string url() const override { return url_; }
  int lanes() const override { return 4; }

  /// For each call.
  void set_patience(double secs) { patience_secs_ = secs; }

private:
  frames::outlet_done call(frames::store_verb verb, const std::string& key, int content = -1);

  std::string url_;
  std::shared_ptr<outlet_helper> helper_;
  double patience_secs_;
};

/// Of a command's argument, which is otherwise a directory.
inline bool is_url(std::string_view name) { return name.find("://") != std::string_view::npos; }

}  // namespace troupe
