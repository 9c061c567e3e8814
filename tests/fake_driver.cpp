// The calls of NVIDIA's libcuda.so.1 that list GPUs. FAKE_GPUS names their models, each followed by a comma.
#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <sstream>
#include <string>
#include <vector>

namespace {

std::vector<std::string> models() {
  const char* listed = std::getenv("FAKE_GPUS");
  std::istringstream text{listed != nullptr ? listed : ""};
  std::vector<std::string> found;
  for (std::string model; std::getline(text, model, ',');) found.push_back(model);
  return found;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.
extern "C" {

int cuInit(unsigned /*flags*/) {
  constexpr int no_device = 100;
  return models().empty() ? no_device : 0;
}

int cuDeviceGetCount(int* count) {
  *count = static_cast<int>(models().size());
  return 0;
}

int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return 0;
}

int cuDeviceGetName(char* name, int size, int device) {
  name[models().at(static_cast<std::size_t>(device)).copy(name, static_cast<std::size_t>(size - 1))] = 0;
  return 0;
}

int cuDeviceGetUuid_v2(unsigned char* uuid, int device) {
  std::iota(uuid, uuid + 16, static_cast<unsigned char>(16 * device));
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
