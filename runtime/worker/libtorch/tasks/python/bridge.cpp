// libtroupe-python.so: embeds CPython. The GIL is held only inside these calls, so `backward` runs without it.
#include <dlfcn.h>
#include <pybind11/embed.h>
#include <pybind11/stl.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pybind.h>

#include <filesystem>

#include "bridge_source.hpp"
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

/// bridge.py. It is never released, because the interpreter is never shut down.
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
    if (error.trace()) PyException_SetTraceback(error.value().ptr(), error.trace().ptr());
    throw std::runtime_error{helpers().attr("describe")(error.value()).cast<std::string>()};
  }
}

py::object part_of(const batch& examples, int index) {
  if (const auto* native = std::any_cast<held_object>(&examples.native)) return (**native)[py::int_{index}];
  const at::Tensor& tensor = index == 0 ? examples.inputs : examples.targets;
  return tensor.defined() ? py::cast(tensor) : py::none{};
}

py::dict head_of(const batch& examples) {
  return examples.head.empty() ? py::dict{} : py::dict{"head"_a = examples.head};
}

class module_adapter final : public task {
public:
  explicit module_adapter(py::object adapter)
      : adapter_{hold(std::move(adapter))}, has_callbacks_{adapter_->attr("has_callbacks")().cast<bool>()} {}

  named_tensors parameters() override { return state(true); }
  named_tensors buffers() override { return state(false); }

  void set_training(bool training) override {
    in_python([&] { adapter_->attr("set_training")(training); });
  }

  void move_to(at::Device device) override {
    in_python([&] { adapter_->attr("move_to")(device.str()); });
  }

  weighted_mean loss(const batch& examples) override {
    return in_python([&] {
      const auto [mean, weight] = judge("loss", examples).cast<std::pair<at::Tensor, double>>();
      return weighted_mean{mean, weight};
    });
  }

  batch_metrics metrics(const batch& examples) override {
    return in_python([&] {
      batch_metrics found;
      for (const auto& [name, value] :
           judge("metrics", examples).cast<std::map<std::string, std::pair<at::Tensor, double>>>())
        found[name] = {value.first, value.second};
      return found;
    });
  }

  std::vector<std::string> decode(const batch& examples, std::int64_t /*beam_size*/) override {
    return in_python([&] {
      return adapter_->attr("decode")(part_of(examples, 0), head_of(examples)).cast<std::vector<std::string>>();
    });
  }

  void on_step_end(const callback_context& context) override { call_back("on_step_end", context); }
  void on_eval_end(const callback_context& context) override { call_back("on_eval_end", context); }
  bool has_callbacks() const override { return has_callbacks_; }

private:
  named_tensors state(bool parameters) {
    return in_python([&] { return adapter_->attr("state")(parameters).cast<named_tensors>(); });
  }

  py::object judge(const char* method, const batch& examples) {
    return adapter_->attr(method)(part_of(examples, 0), part_of(examples, 1), examples.rows, head_of(examples));
  }

  void call_back(const char* name, const callback_context& context) {
    in_python([&] {
      adapter_->attr("call_back")(name, context.dir, "trial"_a = context.trial, "job"_a = context.job,
                                  "step"_a = context.step, "epoch"_a = context.epoch, "metrics"_a = context.metrics);
    });
  }

  held_object adapter_;
  bool has_callbacks_;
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

/// TROUPE_PYTHON may name a virtual environment's interpreter. Otherwise it is the one that belongs to libpython.
std::string interpreter_path() {
  if (const char* chosen = std::getenv("TROUPE_PYTHON")) return chosen;
  Dl_info library{};
  ::dladdr(reinterpret_cast<void*>(&Py_Initialize), &library);
  return std::filesystem::canonical(library.dli_fname).parent_path().parent_path() / "bin" / "python3";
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
    in_python([] {
      py::object module = py::module_::import("types").attr("ModuleType")("troupe_bridge");
      py::exec(py::str{bridge_source}, module.attr("__dict__"));
      helpers() = module.release();
    });
  }

  void forget_user_modules() override {
    in_python([] { helpers().attr("forget_user_modules")(); });
  }

  void seed(std::uint64_t seed) override {
    in_python([&] { helpers().attr("seed")(seed); });
  }

  std::unique_ptr<task> make_task(const std::string& file, const std::string& class_name, const std::string& loss,
                                  const std::string& params_json, std::uint64_t seed) override {
    return in_python([&] {
      return std::make_unique<module_adapter>(helpers().attr("Task")(file, class_name, loss, params_json, seed));
    });
  }

  std::unique_ptr<python_data_set> make_data_set(const std::string& function) override {
    return in_python([&] { return std::make_unique<data_set_adapter>(helpers().attr("DataSet")(function)); });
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
