#include "runtime/platform/process/gpus.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <span>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

template <class... Arguments>
bool call_driver(void* driver, const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(::dlsym(driver, name));
  return function != nullptr && function(arguments...) == 0;
}

std::string uuid_text(std::span<const unsigned char, 16> bytes) {
  const auto digits = [&](std::size_t first, std::size_t count) { return fmt::join(bytes.subspan(first, count), ""); };
  return fmt::format("{:02x}-{:02x}-{:02x}-{:02x}-{:02x}", digits(0, 4), digits(4, 2), digits(6, 2), digits(8, 2),
                     digits(10, 6));
}

std::vector<gpu> ask_driver() {
  void* driver = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  int count = 0;
  if (driver == nullptr || !call_driver(driver, "cuInit", 0U) || !call_driver(driver, "cuDeviceGetCount", &count))
    return {};
  std::vector<gpu> found;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    int device = 0;
    std::array<char, 256> name{};
    std::array<unsigned char, 16> uuid{};
    // The first form of the last call gives a MIG instance the UUID of its whole GPU.
    if (!call_driver(driver, "cuDeviceGet", &device, ordinal) ||
        !call_driver(driver, "cuDeviceGetName", name.data(), static_cast<int>(name.size()) - 1, device) ||
        !call_driver(driver, "cuDeviceGetUuid_v2", uuid.data(), device))
      break;
    const std::string model = name.data();
    found.push_back({(model.find(" MIG ") == std::string::npos ? "GPU-" : "MIG-") + uuid_text(uuid), model});
  }
  return found;
}

bool names_a_gpu(const std::string& entry) {
  return entry.starts_with("GPU-") || entry.starts_with("MIG-") ||
         (!entry.empty() && entry.find_first_not_of("0123456789") == std::string::npos);
}

}  // namespace

const std::vector<gpu>& visible_gpus() {
  static const std::vector<gpu> found = ask_driver();
  return found;
}

std::vector<std::string> gpu_ids(const std::string* listed) {
  std::vector<std::string> ids;
  if (listed == nullptr) {
    for (const gpu& each : visible_gpus()) ids.push_back(each.id);
    return ids;
  }
  // As CUDA reads it: the list ends at its first invalid entry, and one that comes twice voids it.
  for (const std::string& part : split(*listed, ',')) {
    const std::string entry{trimmed(part)};
    if (!names_a_gpu(entry)) break;
    if (std::ranges::count(ids, entry) > 0) return {};
    ids.push_back(entry);
  }
  return ids;
}

void check_own_gpus(const std::vector<std::string>& id_by_rank) {
  std::map<std::string, std::size_t> users;
  for (std::size_t rank = 0; rank < id_by_rank.size(); ++rank)
    if (const auto [first, is_new] = users.emplace(id_by_rank[rank], rank); !is_new)
      throw input_error{config_key{"train.replicas"},
                        fmt::format("ranks {} and {} would share a GPU, which NCCL refuses", first->second, rank),
                        "use `device = \"cuda\"`, and no more ranks or --slots on a machine than it has GPUs"};
}

}  // namespace troupe
