#include "runtime/coordinator/machine/slot_counts.hpp"

#include <fmt/format.h>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/platform/process/gpus.hpp"
#include "runtime/platform/process/machine.hpp"

namespace troupe {

std::vector<std::string> gpus_of(const trial_config& config) {
  if (config.engine() == engine_kind::libtorch) return gpu_ids();
  const std::optional<std::string> listed = config.script().variable("CUDA_VISIBLE_DEVICES");
  return gpu_ids(listed ? &*listed : nullptr);
}

namespace {

int slots_for(const trial_config& config) {
  const std::string& device = config.train.place.device;
  if (device.starts_with("cuda:")) return 1;
  const int gpus = device == "cpu" ? 0 : static_cast<int>(gpus_of(config).size());
  return gpus > 0 || device == "cuda" ? gpus : std::max(available_cores(), config.train.slots());
}

std::optional<std::size_t> pool_size_given() {
  const char* text = std::getenv("TROUPE_QUEUE_SLOTS");
  if (text == nullptr) return std::nullopt;
  const json size = json::parse(text, nullptr, false);
  if (!size.is_number_unsigned() || size < 1 || size > 4096)
    throw input_error{"TROUPE_QUEUE_SLOTS", quoted_value(text) + " is not a number of slots",
                      "write one from 1 to 4096"};
  return size.get<std::size_t>();
}

std::vector<std::string> pool_slots_for(const trial_config& config) {
  const std::string& device = config.train.place.device;
  std::vector<std::string> gpus = device == "cpu" ? std::vector<std::string>{} : gpus_of(config);
  for (std::string& id : gpus)
    if (std::isdigit(static_cast<unsigned char>(id.front())) != 0 && std::stoul(id) < visible_gpus().size())
      id = visible_gpus()[std::stoul(id)].id;
  const std::size_t size =
      pool_size_given().value_or(gpus.empty() ? static_cast<std::size_t>(available_cores()) : gpus.size());
  std::vector<std::string> names;
  for (std::size_t slot = 0; slot < size; ++slot) {
    if (gpus.empty()) {
      names.push_back(fmt::format("cpu-{}", slot));
    } else if (!device.starts_with("cuda:") || device == fmt::format("cuda:{}", slot % gpus.size())) {
      names.push_back(gpus[slot % gpus.size()] + (slot < gpus.size() ? "" : fmt::format("/{}", slot / gpus.size())));
    }
  }
  return names;
}

}  // namespace

int default_slots(const run_config& config) {
  const auto picks_device = [](const sweep_axis& axis) { return matches_any(axis.key, {"train", "train.device"}); };
  int slots = slots_for(config.first());
  // More slots than GPUs would put several trainers on one.
  if (config.sweep() && std::ranges::any_of(config.sweep()->axes, picks_device))
    for (trial_id id = 1; id < config.trials_checked(); ++id) slots = std::min(slots, slots_for(config.trial(id)));
  return slots;
}

std::vector<std::string> queue_slots(const run_config& config) {
  std::vector<std::string> slots = pool_slots_for(config.first());
  for (trial_id id = 0; id < config.trials_checked(); ++id) {
    const trial_config trial = config.trial(id);
    const auto refuse = [&](const char* key, const std::string& what, const char* fix) {
      throw input_error{config.document().origin({"train", key}) + ": train." + key, what, fix};
    };
    if (trial.train.place.device != config.first().train.place.device)
      refuse("device", "a queued run's trials all take their slots from one pool", "queue a run for each device");
    if (trial.train.slots() > std::ssize(slots))
      refuse(
          "replicas",
          fmt::format("a trainer needs {}, and the queue has {}", counted(trial.train.slots(), "slot"), slots.size()),
          "lower it, or raise TROUPE_QUEUE_SLOTS");
  }
  return slots;
}

void check_replicas_have_gpus(const run_config& config) try {
  const train_config& train = config.first().train;
  const std::string& device = train.place.device;
  // With no GPU at all, the inspection says so.
  if (config.first().engine() != engine_kind::libtorch || device == "cpu" || visible_gpus().empty()) return;
  std::vector<std::string> id_by_rank;
  for (std::size_t rank = 0; std::cmp_less(rank, train.replicas); ++rank)
    id_by_rank.push_back(device == "cuda" ? visible_gpus()[rank % visible_gpus().size()].id : device);
  check_own_gpus(id_by_rank);
} catch (const input_error& error) {
  throw input_error{config.document().origin(split(error.key(), '.')) + ": " + error.what()};
}

}  // namespace troupe
