// libtroupe-python.so: embeds CPython. The GIL is held only inside these calls, so `backward` runs without it.
#include <dlfcn.h>
#include <pybind11/embed.h>
#include <pybind11/stl.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pybind.h>

#include <filesystem>

#include "runtime/core/base/errors.hpp"
#include "runtime/worker/data/decode_metrics.hpp"
#include "runtime/worker/libtorch/tasks/python_bridge.hpp"

namespace troupe {
namespace {

namespace py = pybind11;
using namespace py::literals;

/// A Python object that may be let go of without the GIL.
using held_object = std::shared_ptr<py::object>;

held_object hold(py::object object) {
  return {new py::object{std::move(object)}, [](py::object* held) {
            const py::gil_scoped_acquire gil;
            delete held;
          }};
}

/// The package in python/troupe/_module_tasks. It is never released, because the interpreter is never shut down.
py::handle& helpers() {
  static py::handle module;
  return module;
}

template <class Call>
auto in_python(Call call) {
  const py::gil_scoped_acquire gil;
  try {
    return call();
  } catch (const py::error_already_set& error) {
    if (!helpers()) throw std::runtime_error{error.what()};
    if (error.matches(helpers().attr("Misuse"))) throw job_error{failure_kind::misuse, py::str{error.value()}};
    if (error.trace()) PyException_SetTraceback(error.value().ptr(), error.trace().ptr());
    throw std::runtime_error{helpers().attr("describe")(error.value()).cast<std::string>()};
  }
}

py::object part_of(const batch& examples, int index) {
  if (const auto* native = std::any_cast<held_object>(&examples.native)) return (**native)[py::int_{index}];
  const at::Tensor& tensor = index == 0 ? examples.inputs : examples.targets;
  return tensor.defined() ? py::cast(tensor) : py::none{};
}

py::object targets_on_host(const batch& examples) {
  if (const auto* on_host = std::any_cast<at::Tensor>(&examples.native)) return py::cast(*on_host);
  return part_of(examples, examples.native.has_value() ? 3 : 1);
}

/// What a batch's mean is taken to be a mean of. It counts on the CPU, so as not to wait for a GPU.
double weight_of(const batch& examples, const std::string& standard_loss) {
  const auto rows = static_cast<double>(examples.rows);
  const py::object on_host = targets_on_host(examples);
  if (standard_loss == "mse" || !THPVariable_Check(on_host.ptr())) return rows;
  const at::Tensor& targets = THPVariable_Unpack(on_host.ptr());
  if (targets.scalar_type() != at::kLong || targets.numel() == 0) return rows;
  const at::Tensor flat = targets.cpu().contiguous();
  const std::span classes{flat.const_data_ptr<std::int64_t>(), static_cast<std::size_t>(flat.numel())};
  const auto real = static_cast<double>(std::ssize(classes) - std::ranges::count(classes, padding_target));
  // A loss of the user's own may be a mean over rows of any length, so only its padding is taken off.
  return standard_loss.empty() ? rows * real / static_cast<double>(classes.size()) : real;
}

py::dict keywords_for(const std::string& head) { return head.empty() ? py::dict{} : py::dict{"head"_a = head}; }

py::cpp_function for_python(const tensor_reader& read) {
  return [&read](const std::string& name, const std::optional<at::Tensor>& into) {
    const py::gil_scoped_release released;
    return read(name, into.value_or(at::Tensor{}));
  };
}

using names = std::vector<std::string>;

class module_adapter final : public python_task {
public:
  module_adapter(py::object adapter, std::string standard_loss)
      : adapter_{hold(std::move(adapter))},
        standard_loss_{std::move(standard_loss)},
        has_step_callback_{call<bool>("has", "on_step_end")},
        has_eval_callback_{call<bool>("has", "on_eval_end")} {}

  named_tensors parameters() override { return call<named_tensors>("parameters"); }
  named_tensors buffers() override { return call<named_tensors>("buffers"); }
  void set_training(bool training) override { call<void>("set_training", training); }

  weighted_mean loss(const batch& examples) override {
    return in_python([&] {
      const auto [mean, weight] = judge("loss", examples).cast<std::pair<at::Tensor, double>>();
      return weighted_mean{mean, weight};
    });
  }

  batch_metrics metrics(const batch& examples) override {
    return in_python([&] {
      batch_metrics found;
      for (const auto& [name, value] : judge("metrics", examples, targets_on_host(examples))
                                           .cast<std::map<std::string, std::pair<at::Tensor, double>>>())
        found[name] = {value.first, value.second};
      return found;
    });
  }

  std::map<std::string, double> set_metrics(const std::string& head) override {
    return in_python([&] { return call<std::map<std::string, double>>("set_metrics", keywords_for(head)); });
  }

  names decode(const batch& examples, std::int64_t /*beam_size*/) override {
    return in_python([&] { return call<names>("decode", part_of(examples, 0), keywords_for(examples.head)); });
  }

  void on_step_end(const callback_context& context) override { call_back("on_step_end", context); }
  void on_eval_end(const callback_context& context) override { call_back("on_eval_end", context); }
  bool has_callbacks() const override { return has_step_callback_ || has_eval_callback_; }
  bool has_step_callback() const override { return has_step_callback_; }

  void rebuild() override { call<void>("rebuild"); }

  model_state save() override {
    auto [tensors, description] = call<std::pair<named_tensors, std::string>>("save");
    return {std::move(tensors), std::move(description)};
  }

  void restore(const std::string& description, const tensor_reader& read) override {
    in_python([&] { call<void>("restore", description, for_python(read)); });
  }

  unmatched_names load_weights(const tensor_shapes& stored, const tensor_reader& read) override {
    const auto [missing, left_over] =
        in_python([&] { return call<std::pair<names, names>>("load_weights", stored, for_python(read)); });
    return {missing, left_over};
  }

  unpickled unpickle(const std::string& file) override {
    const auto [tensors, others] = call<std::pair<named_tensors, names>>("unpickle", file);
    return {tensors, others};
  }

  layer_changes changes() override {
    const auto [replaced, other_layers] = call<std::pair<bool, names>>("changes");
    return {replaced, other_layers};
  }

  names weight_names() override { return call<names>("weight_names"); }
  names changed_globals() override { return call<names>("changed_globals"); }
  names doubts() override { return call<names>("doubts"); }
  bool needs_two_rows() override { return call<bool>("needs_two_rows"); }

private:
  template <class Result, class... Arguments>
  Result call(const char* method, const Arguments&... arguments) {
    return in_python([&] { return adapter_->attr(method)(arguments...).template cast<Result>(); });
  }

  template <class... More>
  py::object judge(const char* method, const batch& examples, const More&... more) {
    return adapter_->attr(method)(part_of(examples, 0), part_of(examples, 1), weight_of(examples, standard_loss_),
                                  keywords_for(examples.head), more...);
  }

  void call_back(const char* name, const callback_context& context) {
    in_python([&] {
      adapter_->attr("call_back")(name, context.dir, "trial"_a = context.trial, "job"_a = context.job,
                                  "step"_a = context.step, "epoch"_a = context.epoch, "metrics"_a = context.metrics);
    });
  }

  held_object adapter_;
  std::string standard_loss_;
  bool has_step_callback_;
  bool has_eval_callback_;
};

class data_set_adapter final : public python_data_set {
public:
  explicit data_set_adapter(py::object adapter) : adapter_{hold(std::move(adapter))} {}

  std::int64_t rows() override {
    return in_python([&] { return adapter_->attr("rows")().cast<std::int64_t>(); });
  }

  batch gather(std::span<const std::int64_t> rows, at::Device device) override {
    return in_python([&] {
      const py::tuple parts = adapter_->attr("gather")(std::vector(rows.begin(), rows.end()), device.str());
      const auto tensor = [](py::handle part) {
        return THPVariable_Check(part.ptr()) ? part.cast<at::Tensor>() : at::Tensor{};
      };
      return batch{
          .inputs = tensor(parts[0]), .targets = tensor(parts[1]), .rows = std::ssize(rows), .native = hold(parts)};
    });
  }

  std::vector<std::string> references(const batch& examples) override {
    return in_python(
        [&] { return adapter_->attr("references")(part_of(examples, 2)).cast<std::vector<std::string>>(); });
  }

  std::string content(const batch& examples) override {
    return in_python([&] { return adapter_->attr("content")(part_of(examples, 2)).cast<std::string>(); });
  }

private:
  held_object adapter_;
};

std::filesystem::path folder_of_library_with(void* symbol) {
  Dl_info library{};
  ::dladdr(symbol, &library);
  return std::filesystem::canonical(library.dli_fname).parent_path();
}

/// TROUPE_PYTHON may name a virtual environment's interpreter. Otherwise it is the one that belongs to libpython.
std::string interpreter_path() {
  if (const char* chosen = std::getenv("TROUPE_PYTHON")) return chosen;
  return folder_of_library_with(reinterpret_cast<void*>(&Py_Initialize)).parent_path() / "bin" / "python3";
}

/// Under a name of its own, since the environment may have another version of troupe.
py::object import_own_package() {
  const std::string file = folder_of_library_with(reinterpret_cast<void*>(&helpers)) / "python/troupe/__init__.py";
  const py::module_ tools = py::module_::import("importlib.util");
  const py::object spec = tools.attr("spec_from_file_location")("_troupe", file);
  // Its __init__ is for scripts, and need not run.
  py::module_::import("sys").attr("modules")["_troupe"] = tools.attr("module_from_spec")(spec);
  return py::module_::import("_troupe._module_tasks");
}

class embedded_python final : public python_bridge {
public:
  embedded_python() {
    PyConfig config;
    PyConfig_InitPythonConfig(&config);
    config.install_signal_handlers = 0;
    config.parse_argv = 0;
    config.buffered_stdio = 0;  // What a killed task printed last is what explains it.
    config.use_hash_seed = 1;   // The order of a set of strings must be the same after a restart.
    config.hash_seed = 0;
    PyConfig_SetBytesString(&config, &config.program_name, interpreter_path().c_str());
    py::initialize_interpreter(&config, 0, nullptr, false);
    PyEval_SaveThread();
    in_python([] { helpers() = import_own_package().release(); });
  }

  void forget_user_modules() override {
    in_python([] { helpers().attr("forget_user_modules")(); });
  }

  void pin_code(const std::string& root, const std::string& copy) override {
    in_python([&] { helpers().attr("pin_code")(root, copy); });
  }

  std::string interpreter_doubt() override {
    return in_python([] { return helpers().attr("interpreter_doubt")().cast<std::string>(); });
  }

  void seed(std::uint64_t seed) override {
    in_python([&] { helpers().attr("seed")(seed); });
  }

  std::unique_ptr<task> make_task(const std::string& file, const std::string& class_name, const std::string& loss,
                                  const std::string& params_json, std::uint64_t seed, at::Device device) override {
    return in_python([&] {
      return std::make_unique<module_adapter>(
          helpers().attr("Task")(file, class_name, loss, params_json, seed, device.str()), loss);
    });
  }

  std::unique_ptr<python_data_set> make_data_set(const std::string& function) override {
    return in_python([&] { return std::make_unique<data_set_adapter>(helpers().attr("DataSet")(function)); });
  }

  std::string inputs_used() override {
    return in_python([] { return helpers().attr("inputs_used")().cast<std::string>(); });
  }

  std::vector<std::string> code_files() override {
    return in_python([] { return helpers().attr("code_files")().cast<std::vector<std::string>>(); });
  }
};

}  // namespace
}  // namespace troupe

extern "C" __attribute__((visibility("default"))) troupe::python_bridge* troupe_python_bridge() {
  static troupe::embedded_python bridge;
  return &bridge;
}
