#include "runtime/core/storage/checkpoint.hpp"

#include <fmt/format.h>

#include "messages/json.hpp"
#include "runtime/core/base/errors.hpp"

namespace troupe {
namespace {

constexpr const char* position_key = "position";

}  // namespace

std::string find_non_finite(snapshot& state) {
  std::vector<std::string>& exempt = state.position.non_finite_at_start;
  for (const tensor_entry& tensor : state.index.tensors) {
    if (!tensor.name.starts_with(model_prefix) || std::ranges::count(exempt, tensor.name) > 0) continue;
    if (all_finite(tensor.type, {state.data.data() + tensor.offset, static_cast<std::size_t>(tensor.bytes)})) continue;
    if (state.position.step > 0) return tensor.name.substr(model_prefix.size());
    exempt.push_back(tensor.name);
  }
  return {};
}

void write_checkpoint(job_files& files, const path& file, const snapshot& state) {
  tensor_index index = state.index;
  index.metadata.insert(checkpoint_format.entry());
  index.metadata[position_key] = to_text(as_json(state.position));
  index.metadata["step"] = std::to_string(state.position.step);
  write_safetensors(files, file, index, [&](const auto& sink) { sink({state.data.data(), state.data.size()}); });
}

checkpoint_reader::checkpoint_reader(job_files& files, const path& file, step_number expected_step)
    : safetensors_reader{files, file} {
  if (!verify_as(checkpoint_format)) throw damaged_file{file.string() + ": it is not a checkpoint"};
  position_ = json_as<training_position>(json::parse(index().metadata.at(position_key)));
  if (position_.step != expected_step)
    throw damaged_file{fmt::format("{}: it holds step {}", file.string(), position_.step)};
}

}  // namespace troupe
