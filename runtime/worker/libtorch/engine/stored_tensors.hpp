#pragma once

#include "runtime/core/storage/safetensors.hpp"
#include "runtime/worker/libtorch/tasks/python_bridge.hpp"

namespace troupe {

/// Tensors that can be read by name, from files or from memory. The files have to outlive this.
class stored_tensors {
public:
  /// `origin` names them in errors.
  explicit stored_tensors(std::string origin) : origin_{std::move(origin)} {}

  void add(const safetensors_reader& file);
  void add(const named_tensors& tensors);
  /// Those that `rename` gives a name for, under that name.
  stored_tensors renamed(const std::function<std::optional<std::string>(const std::string&)>& rename) const;
  /// Those whose names start with `prefix`, without it.
  stored_tensors behind(std::string_view prefix) const;

  const std::string& origin() const { return origin_; }
  bool contains(const std::string& name) const { return entries_.contains(name); }
  tensor_shapes shapes() const;
  tensor_reader reader() const;

  /// Throws `input_error`, naming the tensor, if one is missing or misshapen.
  void fill(const named_tensors& tensors) const;
  [[noreturn]] void refuse(const std::string& what) const;

private:
  struct entry {
    shape sizes;
    std::function<at::Tensor(const at::Tensor& into)> read;
  };

  void add(const std::string& name, entry found);

  std::string origin_;
  std::map<std::string, entry> entries_;
};

}  // namespace troupe
