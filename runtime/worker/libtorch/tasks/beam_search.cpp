#include "runtime/worker/libtorch/tasks/beam_search.hpp"

#include <ATen/ATen.h>

#include "runtime/worker/data/tokens.hpp"

namespace troupe {

std::vector<std::vector<std::int64_t>> beam_search(const beam_step& step, beam_limits limits, at::Device device) {
  constexpr double impossible = -std::numeric_limits<double>::infinity();
  const std::int64_t width = limits.width;
  const auto whole = at::TensorOptions{device}.dtype(at::kLong);
  std::vector<std::vector<std::int64_t>> results(static_cast<std::size_t>(limits.rows));

  at::Tensor rows = at::arange(limits.rows, whole);  // Those still being searched.
  at::Tensor parents = rows.repeat_interleave(width);
  at::Tensor history = at::full({limits.rows * width, 1}, std::int64_t{start_token}, whole);
  // One live hypothesis to begin with, or the beam would fill with copies of it.
  at::Tensor scores = at::full({limits.rows, width}, impossible, whole.dtype(at::kFloat));
  scores.select(1, 0).zero_();

  for (std::int64_t length = 1; rows.size(0) > 0; ++length) {
    const std::int64_t live = rows.size(0);
    const at::Tensor last = history.select(1, -1);
    at::Tensor next = step(last, parents).to(at::kFloat);
    const std::int64_t vocabulary = next.size(1);
    for (const std::int64_t never : {padding_token, start_token, unknown_token})
      next.select(1, never).fill_(impossible);
    // A finished hypothesis stays in the beam at its score, by ending again for free.
    const at::Tensor ended = last.eq(std::int64_t{end_token});
    next.masked_fill_(ended.unsqueeze(1), impossible).select(1, end_token).masked_fill_(ended, 0);

    const auto [best, choices] = (scores.view({-1, 1}) + next).view({live, -1}).topk(width, 1);
    const at::Tensor sources = choices.floor_divide(vocabulary) + (at::arange(live, whole).unsqueeze(1) * width);
    history = at::cat({history.index_select(0, sources.flatten()), choices.remainder(vocabulary).view({-1, 1})}, 1)
                  .view({live, width, -1});

    // Scores only fall, so once the best hypothesis has ended nothing can overtake it.
    const at::Tensor leaders = history.select(1, 0);
    const at::Tensor done =
        leaders.select(1, -1).eq(std::int64_t{end_token}).logical_or(at::full({}, length >= limits.longest, whole));
    const at::Tensor done_rows = rows.masked_select(done).cpu();
    const at::Tensor done_tokens = leaders.index({done}).cpu().contiguous();
    for (std::int64_t index = 0; index < done_rows.size(0); ++index) {
      const std::int64_t* tokens = done_tokens.const_data_ptr<std::int64_t>() + (index * (length + 1)) + 1;
      results[static_cast<std::size_t>(done_rows.const_data_ptr<std::int64_t>()[index])].assign(
          tokens, std::find(tokens, tokens + length, end_token));
    }
    const at::Tensor going = done.logical_not().nonzero().flatten();
    rows = rows.index_select(0, going);
    scores = best.index_select(0, going);
    parents = sources.index_select(0, going).flatten();
    history = history.index_select(0, going).flatten(0, 1);
  }
  return results;
}

}  // namespace troupe
