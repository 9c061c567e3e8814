#pragma once

#include <chrono>
#include <fstream>
#include <string>

namespace troupe::bench {

/// Of this program alone: getrusage would count the one that started it too.
inline double peak_megabytes() {
  std::ifstream status{"/proc/self/status"};
  for (std::string word; status >> word;)
    if (word == "VmHWM:" && status >> word) return std::stod(word) * 1024 / 1e6;
  return 0;
}

template <class Work>
double seconds_for(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>{std::chrono::steady_clock::now() - start}.count();
}

}  // namespace troupe::bench
