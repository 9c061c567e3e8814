#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

namespace troupe {

/// Gets each hypothesis's last token, and which hypothesis of the previous call it continues. Returns the log
/// probabilities of the next token. The hypotheses of a row are next to each other, and finished rows drop out.
/// At the first call, `parents` names rows.
using beam_step = std::function<at::Tensor(const at::Tensor& tokens, const at::Tensor& parents)>;

struct beam_limits {
  std::int64_t rows = 0;
  std::int64_t width = 1;
  std::int64_t longest = 0;
};

/// For each row, the most probable sequence that the search finds, without its end token.
std::vector<std::vector<std::int64_t>> beam_search(const beam_step& step, beam_limits limits, at::Device device);

}  // namespace troupe
