#include "runtime/worker/libtorch/tasks/libraries.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include "messages/json.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/input_file.hpp"
#include "runtime/platform/process/installation.hpp"

namespace troupe {
namespace {

void* load_symbol(const path& library, const char* name, int flags, const std::string& fix) {
  void* handle = ::dlopen(library.c_str(), flags);
  if (handle == nullptr) throw input_error{library.string(), fmt::format("cannot be loaded: {}", ::dlerror()), fix};
  return ::dlsym(handle, name);
}

void flatten(const json& value, const std::string& key, task_options& options) {
  if (value.is_structured()) {
    for (const auto& [name, item] : value.items())
      flatten(item, key.empty() ? name : fmt::format("{}.{}", key, name), options);
  } else if (value.is_boolean()) {
    options.params[key] = value.get<bool>();
  } else if (value.is_number()) {
    options.params[key] = value.get<double>();
  } else {
    options.params[key] = value.get<std::string>();
  }
}

/// The interpreter can be started only once in a process, even if that fails.
struct python_start {
  python_bridge* bridge = nullptr;
  std::exception_ptr failure;
};

python_start& the_python_start() {
  static python_start start;
  return start;
}

struct code_pin {
  path root;
  path copy;
};

code_pin& the_code_pin() {
  static code_pin pin;
  return pin;
}

void pin_python_code() {
  if (python_bridge* bridge = python_if_started()) bridge->pin_code(the_code_pin().root, the_code_pin().copy);
}

/// The original for as long as it is unchanged, since it may find other libraries beside itself.
path library_to_load(const path& library) {
  const path copy = pinned_copy(library);
  const bool unchanged = copy == library || (real_file_system().exists(library) &&
                                             content_fingerprint(library) == content_fingerprint(copy));
  return unchanged ? library : copy;
}

}  // namespace

void pin_code(const path& root, const path& copy) {
  the_code_pin() = {root, copy};
  pin_python_code();
}

path pinned_copy(const path& file) {
  const auto& [root, copy] = the_code_pin();
  const path copied = copy / file.lexically_normal().lexically_relative(root);
  return !copy.empty() && real_file_system().exists(copied) ? copied : file;
}

std::unique_ptr<task> make_plugin_task(const task_config& config, const task_schema& schema) {
  const std::string rebuild = "build the plugin against this troupe, with find_package(troupe)";
  // Lazily, so that a plugin for another LibTorch gets as far as saying so.
  const auto* entry = static_cast<const plugin_entry*>(
      load_symbol(library_to_load(config.library), "troupe_plugin", RTLD_LAZY, rebuild));
  if (entry == nullptr)
    throw input_error{config.library, "this library is not a troupe plugin",
                      "add TROUPE_PLUGIN(YourTask); to its source"};
  if (entry->interface_version != task_interface_version)
    throw input_error{config.library,
                      fmt::format("it was built for version {} of the task interface, and this troupe has version {}",
                                  entry->interface_version, task_interface_version),
                      rebuild};
  if (entry->torch_major != TORCH_VERSION_MAJOR || entry->torch_minor != TORCH_VERSION_MINOR)
    throw input_error{config.library,
                      fmt::format("it was built with LibTorch {}.{}, and this troupe has {}", entry->torch_major,
                                  entry->torch_minor, TORCH_VERSION),
                      rebuild};
  task_options options{.params_json = config.params.text};
  flatten(json::parse(config.params.text), "", options);
  for (const auto& [name, head] : schema) options.heads[name] = {head.input_shape, head.outputs};
  return std::unique_ptr<task>{entry->make(options)};
}

void try_to_start_python() noexcept {
  python_start& start = the_python_start();
  if (start.bridge != nullptr || start.failure) return;
  try {
    // Python's extension modules expect its symbols to be global.
    void* entry = load_symbol(installed_file("libtroupe-python.so"), "troupe_python_bridge", RTLD_NOW | RTLD_GLOBAL,
                              "run ./dev build, or build troupe where CMake can find Python and PyTorch");
    start.bridge = reinterpret_cast<python_bridge_entry>(entry)();
    pin_python_code();
  } catch (const std::exception& error) {
    start.failure = std::current_exception();
    if (const char* chosen = std::getenv("TROUPE_PYTHON"))
      start.failure = std::make_exception_ptr(
          input_error{fmt::format("TROUPE_PYTHON = {}", chosen), error.what(),
                      "unset it, or name a virtual environment made from troupe's Python with --system-site-packages"});
  }
}

python_bridge& python() {
  try_to_start_python();
  if (the_python_start().failure) std::rethrow_exception(the_python_start().failure);
  return *the_python_start().bridge;
}

python_bridge* python_if_started() { return the_python_start().bridge; }

}  // namespace troupe
