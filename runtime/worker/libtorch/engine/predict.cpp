#include "runtime/worker/libtorch/engine/predict.hpp"

#include <ATen/core/grad_mode.h>
#include <fmt/format.h>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/random.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/exports.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/worker/libtorch/engine/answers.hpp"
#include "runtime/worker/libtorch/engine/device.hpp"
#include "runtime/worker/libtorch/engine/first_weights.hpp"
#include "runtime/worker/libtorch/engine/matrix_products.hpp"
#include "runtime/worker/libtorch/engine/model.hpp"
#include "runtime/worker/libtorch/engine/trial_data.hpp"

namespace troupe {
namespace {

/// With the export's own copy of the code, which is what the weights were trained with.
task_config task_of(const export_description& description, const path& folder) {
  config_document document = config_document::parse("", folder / layout::description);
  document.set({"task"}, json::parse(description.task.text), (folder / layout::description).string());
  config_reader reader{document, nullptr, nullptr};
  task_config task = read_task(section{reader});
  reader.finish();
  for (std::string* file : {&task.file, &task.library}) {
    const path copy = std::filesystem::absolute(folder / layout::code / path{*file}.filename());
    if (!file->empty() && std::filesystem::exists(copy)) *file = copy;
  }
  return task;
}

std::string head_of(const predict_request& request, const task_schema& schema) {
  if (!request.head && schema.size() == 1) return schema.begin()->first;
  if (request.head && schema.contains(*request.head)) return *request.head;
  throw input_error{
      "--head", request.head ? "this model has no head " + quoted_value(*request.head) : "this model has several heads",
      schema.contains("") ? "leave --head out" : "name one of " + joined(keys_of(schema))};
}

std::unique_ptr<data_source> source_of(const predict_request& request, const head_schema& schema) {
  if (schema.form == data_form::table) {
    data_config data{.file = request.file, .decimal = request.decimal, .columns = request.columns};
    if (!request.missing.empty()) data.missing = request.missing;
    return load_table_to_predict(data, schema);
  }
  if (!request.missing.empty()) throw input_error{"--missing", "this model does not read tables", "leave it out"};
  if (schema.form == data_form::pairs) return load_pairs(request.file, false, request.columns);
  if (!request.columns.empty()) throw input_error{"--columns", "this model reads arrays", "leave it out"};
  return load_arrays({.inputs = request.file});
}

}  // namespace

void predict(const predict_request& request, const std::function<void(std::string_view)>& write,
             const std::function<void(const std::string&)>& note) {
  const export_description description = read_export_description(real_file_system(), request.export_folder);
  const task_config config = task_of(description, request.export_folder);
  const task_schema schema = schema_from_text(description.schema.text);
  const std::string head = head_of(request, schema);
  const at::Device device = find_device(request.device, "--device");
  use_fastest_matrix_products();

  const std::shared_ptr<const data_source> source = source_of(request, schema.at(head));
  std::vector<std::string> notes;
  source->check_values(config, notes);
  const std::unique_ptr<batch_source> batches = batches_of(source, schema.at(head), config, head, notes);
  std::ranges::for_each(notes, note);
  const std::unique_ptr<task> model = make_task(config, schema, 0, device);
  load_first_weights(request.export_folder / layout::weights, *model);
  model->set_training(false);

  const at::NoGradGuard no_grad;
  const answer_writer as_json_value{config, schema.at(head)};
  for (std::int64_t first = 0; first < source->rows(); first += request.batch_size) {
    std::vector<std::int64_t> rows = first_numbers(std::min(request.batch_size, source->rows() - first));
    for (std::int64_t& row : rows) row += first;
    std::string lines;
    std::int64_t row = first;
    for (const answer& predicted :
         answers_of(*model, batches->gather(rows, device), schema.at(head), request.beam_size))
      lines += fmt::format("{{\"row\":{},\"prediction\":{}}}\n", row++, as_json_value(predicted));
    write(lines);
  }
}

}  // namespace troupe
