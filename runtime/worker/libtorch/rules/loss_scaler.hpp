#pragma once

#include <algorithm>
#include <cstdint>

namespace troupe {

/// Dynamic loss scaling for fp16, with the constants of PyTorch's GradScaler.
struct loss_scaler {
  static constexpr std::int64_t growth_interval = 2000;
  static constexpr double largest_scale = 0x1p64;

  double scale = 65536;
  std::int64_t clean_steps = 0;

  /// Notes a step's gradients. False if they overflowed with no scale left to blame, which is a bad step.
  bool observe(bool gradients_finite) {
    if (gradients_finite) {
      if (++clean_steps % growth_interval == 0) scale = std::min(scale * 2, largest_scale);
      return true;
    }
    clean_steps = 0;
    if (scale <= 1) return false;
    scale /= 2;
    return true;
  }
};

}  // namespace troupe
