// A bidirectional LSTM encoder and an LSTM decoder, with multiplicative attention (Luong et al., 2015). The attention
// is not fed back into the decoder, so training runs each LSTM over a whole sequence in one fused call.
#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>
#include <fmt/format.h>

#include "runtime/core/base/text.hpp"
#include "runtime/worker/data/tokens.hpp"
#include "runtime/worker/libtorch/tasks/beam_search.hpp"
#include "runtime/worker/libtorch/tasks/built_in.hpp"

namespace troupe {
namespace {

struct lstm_state {
  at::Tensor hidden;
  at::Tensor cell;
};

/// One layer in one direction, over [time, rows, features].
struct lstm_layer {
  std::vector<at::Tensor> weights;

  at::Tensor run(const at::Tensor& inputs, lstm_state& state) const {
    if (!state.cell.defined()) state.cell = at::zeros({1, inputs.size(1), weights[1].size(1)}, inputs.options());
    if (!state.hidden.defined()) state.hidden = at::zeros_like(state.cell);
    at::Tensor outputs;
    std::tie(outputs, state.hidden, state.cell) =
        at::lstm(inputs, {state.hidden.to(inputs.dtype()), state.cell.to(inputs.dtype())}, weights, true, 1, 0.0,
                 at::GradMode::is_enabled(), false, false);
    return outputs;
  }
};

/// What the decoder attends to.
struct encoding {
  at::Tensor values;   // [rows, time, width]
  at::Tensor keys;     // [rows, width, time]
  at::Tensor padding;  // [rows, 1, time]

  encoding of_rows(const at::Tensor& rows) const {
    return {values.index_select(0, rows), keys.index_select(0, rows), padding.index_select(0, rows)};
  }
};

class seq2seq final : public built_in_task {
public:
  seq2seq(const task_config& config, head_schema schema)
      : built_in_task{config.dropout}, config_{config}, schema_{std::move(schema)} {
    const std::int64_t width = config.width;
    const std::int64_t half = width / 2;
    source_embedding_ = add_parameter("source_embedding.weight",
                                      at::randn({first_plain_token + std::ssize(schema_.source_tokens), half}));
    target_embedding_ = add_parameter("target_embedding.weight", at::randn({schema_.outputs, half}));
    for (std::int64_t layer = 0; layer < config.layers; ++layer) {
      const std::int64_t inputs = layer == 0 ? half : width;
      forwards_.push_back(add_lstm("encoder", fmt::format("l{}", layer), inputs, half));
      backwards_.push_back(add_lstm("encoder", fmt::format("l{}_reverse", layer), inputs, half));
      decoder_.push_back(add_lstm("decoder", fmt::format("l{}", layer), inputs, width));
    }
    bridge_ = add_affine("bridge", {width, width});
    attention_ = add_uniform("attention.weight", {width, width}, width);
    combine_ = add_affine("combine", {width, 2 * width});
    output_ = add_affine("output", {schema_.outputs, width});
  }

  weighted_mean loss(const batch& examples) override {
    return loss_of(taught_logits(examples), examples.targets, config_.label_smoothing);
  }

  batch_metrics metrics(const batch& examples) override {
    const at::Tensor logits = taught_logits(examples);
    const weighted_mean plain = loss_of(logits, examples.targets, 0);
    const at::Tensor right = logits.argmax(2).eq(examples.targets) & examples.targets.ne(std::int64_t{padding_token});
    return {{"loss", plain}, {"accuracy", {right.sum().to(at::kDouble) / plain.weight, plain.weight}}};
  }

  std::vector<std::string> decode(const batch& examples, std::int64_t beam_size) override {
    std::vector<lstm_state> states;
    encoding source = encode(examples.inputs, states);
    std::int64_t previous_width = 1;
    const beam_step step = [&](const at::Tensor& tokens, const at::Tensor& parents) {
      // The hypotheses of a row share its encoding, as the positions of a taught target do.
      if (const at::Tensor rows = parents.view({-1, beam_size}).select(1, 0); rows.size(0) < source.values.size(0))
        source = source.of_rows(rows.floor_divide(previous_width));
      previous_width = beam_size;
      for (lstm_state& state : states)
        state = {state.hidden.index_select(1, parents), state.cell.index_select(1, parents)};
      const at::Tensor queries = run_decoder(tokens.unsqueeze(0), states).view({-1, beam_size, config_.width});
      return attend(queries, source).flatten(0, 1).log_softmax(1);
    };
    const beam_limits limits{.rows = examples.rows, .width = beam_size, .longest = (2 * schema_.longest_target) + 10};
    std::vector<std::string> texts;
    for (const std::vector<std::int64_t>& numbers : beam_search(step, limits, examples.inputs.device())) {
      std::vector<std::string> tokens;
      tokens.reserve(numbers.size());
      for (const std::int64_t number : numbers)
        if (number >= first_plain_token)
          tokens.push_back(schema_.target_tokens[static_cast<std::size_t>(number - first_plain_token)]);
      texts.push_back(joined(tokens, token_separator(config_.target_tokens)));
    }
    return texts;
  }

private:
  lstm_layer add_lstm(const std::string& module, const std::string& layer, std::int64_t inputs, std::int64_t size) {
    const auto add = [&](const char* name, at::IntArrayRef sizes) {
      return add_uniform(fmt::format("{}.{}_{}", module, name, layer), sizes, size);
    };
    return {{add("weight_ih", {4 * size, inputs}), add("weight_hh", {4 * size, size}), add("bias_ih", {4 * size}),
             add("bias_hh", {4 * size})}};
  }

  /// Also gives the decoder its first state. A row's encoding does not depend on how far the batch is padded.
  encoding encode(const at::Tensor& tokens, std::vector<lstm_state>& decoder_states) const {
    const at::Tensor padding = tokens.eq(std::int64_t{padding_token});
    const std::int64_t rows = tokens.size(0);
    // Reverses each row within its own length, so that the backward LSTM meets the padding last too.
    const at::Tensor time = at::arange(tokens.size(1), tokens.options()).unsqueeze(1);
    const at::Tensor mirrored = at::where(padding.t(), time, padding.logical_not().sum(1) - 1 - time);
    const at::Tensor order = ((mirrored * rows) + at::arange(rows, tokens.options())).flatten();
    const auto reversed = [&](const at::Tensor& x) { return x.flatten(0, 1).index_select(0, order).view(x.sizes()); };

    at::Tensor x = at::embedding(source_embedding_, tokens.t());
    for (std::size_t layer = 0; layer < forwards_.size(); ++layer) {
      lstm_state forward_state;
      lstm_state backward_state;
      x = dropped(x);
      x = at::cat(
          {forwards_[layer].run(x, forward_state), reversed(backwards_[layer].run(reversed(x), backward_state))}, 2);
    }
    const at::Tensor first = at::linear(x[0], bridge_.weight, bridge_.bias).tanh().unsqueeze(0);
    decoder_states.assign(decoder_.size(), {first, at::zeros_like(first)});
    const at::Tensor values = x.transpose(0, 1).contiguous();
    return {values, at::linear(values, attention_).transpose(1, 2), padding.unsqueeze(1)};
  }

  at::Tensor run_decoder(const at::Tensor& tokens, std::vector<lstm_state>& states) const {
    at::Tensor x = at::embedding(target_embedding_, tokens);
    for (std::size_t layer = 0; layer < decoder_.size(); ++layer) x = decoder_[layer].run(dropped(x), states[layer]);
    return x;
  }

  /// From [rows, positions, width] to logits.
  at::Tensor attend(const at::Tensor& queries, const encoding& source) const {
    const at::Tensor weights =
        at::bmm(queries, source.keys).masked_fill(source.padding, -std::numeric_limits<double>::infinity()).softmax(2);
    const at::Tensor both = at::cat({queries, at::bmm(weights, source.values)}, 2);
    return at::linear(dropped(at::linear(both, combine_.weight, combine_.bias).tanh()), output_.weight, output_.bias);
  }

  /// With the true previous token at each position.
  at::Tensor taught_logits(const batch& examples) const {
    std::vector<lstm_state> states;
    const encoding source = encode(examples.inputs, states);
    const at::Tensor previous =
        at::constant_pad_nd(examples.targets.slice(1, 0, -1), {1, 0}, std::int64_t{start_token});
    return attend(run_decoder(previous.t(), states).transpose(0, 1), source);
  }

  static weighted_mean loss_of(const at::Tensor& logits, const at::Tensor& targets, double smoothing) {
    return {at::cross_entropy_loss(logits.flatten(0, 1), targets.flatten(), {}, at::Reduction::Mean, padding_token,
                                   smoothing),
            targets.count_nonzero().item<double>()};
  }

  task_config config_;
  head_schema schema_;
  at::Tensor source_embedding_;
  at::Tensor target_embedding_;
  std::vector<lstm_layer> forwards_;
  std::vector<lstm_layer> backwards_;
  std::vector<lstm_layer> decoder_;
  affine bridge_;
  at::Tensor attention_;
  affine combine_;
  affine output_;
};

}  // namespace

std::unique_ptr<task> make_seq2seq(const task_config& config, const head_schema& schema) {
  return std::make_unique<seq2seq>(config, schema);
}

}  // namespace troupe
