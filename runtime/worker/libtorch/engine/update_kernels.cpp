#include "runtime/worker/libtorch/engine/update_kernels.hpp"

#include <ATen/ATen.h>

namespace troupe {
namespace {

/// The fused kernels want each weight's count as a tensor, which they only read.
tensor_list step_tensors(const update_operands& operands) {
  const at::Tensor step = at::full({}, operands.step, operands.weights.front().options().dtype(at::kFloat));
  return {operands.weights.size(), step};
}

/// What every optimizer has.
class kernel_base : public update_kernel {
protected:
  explicit kernel_base(const update_rule& rule)
      : weight_decay{rule.param("weight_decay")}, maximize{rule.param("maximize") != 0} {}

  /// For the foreach optimizers; the fused ones do this themselves.
  void adjust_gradients(update_operands& operands) const {
    if (maximize) at::_foreach_neg_(operands.gradients);
    if (weight_decay != 0) at::_foreach_add_(operands.gradients, operands.weights, weight_decay);
  }

  double weight_decay;
  bool maximize;
};

class sgd final : public kernel_base {
public:
  explicit sgd(const update_rule& rule)
      : kernel_base{rule},
        momentum_{rule.param("momentum")},
        dampening_{rule.param("dampening")},
        nesterov_{rule.param("nesterov") != 0} {}

  std::vector<std::string> state_names() const override {
    return momentum_ == 0 ? std::vector<std::string>{} : std::vector<std::string>{"momentum_buffer"};
  }

  void update(update_operands& x, double rate) const override {
    at::_fused_sgd_(x.weights, x.gradients, x.state.empty() ? tensor_list{} : x.state[0], weight_decay, momentum_, rate,
                    dampening_, nesterov_, maximize, x.step == 1);
  }

private:
  double momentum_;
  double dampening_;
  bool nesterov_;
};

class adam final : public kernel_base {
public:
  explicit adam(const update_rule& rule)
      : kernel_base{rule},
        beta1_{rule.param("beta1")},
        beta2_{rule.param("beta2")},
        eps_{rule.param("eps")},
        amsgrad_{rule.param("amsgrad") != 0},
        decoupled_{rule.name == "adamw" || rule.param("decoupled_weight_decay") != 0} {}

  std::vector<std::string> state_names() const override {
    if (amsgrad_) return {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"};
    return {"exp_avg", "exp_avg_sq"};
  }

  void update(update_operands& x, double rate) const override {
    const tensor_list largest = amsgrad_ ? x.state[2] : tensor_list{};
    if (decoupled_) {
      at::_fused_adamw_(x.weights, x.gradients, x.state[0], x.state[1], largest, step_tensors(x), rate, beta1_, beta2_,
                        weight_decay, eps_, amsgrad_, maximize);
    } else {
      at::_fused_adam_(x.weights, x.gradients, x.state[0], x.state[1], largest, step_tensors(x), rate, beta1_, beta2_,
                       weight_decay, eps_, amsgrad_, maximize);
    }
  }

private:
  double beta1_;
  double beta2_;
  double eps_;
  bool amsgrad_;
  bool decoupled_;
};

class adagrad final : public kernel_base {
public:
  explicit adagrad(const update_rule& rule)
      : kernel_base{rule},
        rate_decay_{rule.param("lr_decay")},
        eps_{rule.param("eps")},
        initial_{rule.param("initial_accumulator_value")} {}

  std::vector<std::string> state_names() const override { return {"sum"}; }
  double initial_state() const override { return initial_; }

  void update(update_operands& x, double rate) const override {
    at::_fused_adagrad_(x.weights, x.gradients, x.state[0], step_tensors(x), rate, rate_decay_, weight_decay, eps_,
                        maximize);
  }

private:
  double rate_decay_;
  double eps_;
  double initial_;
};

void average_squares(const tensor_list& averages, const tensor_list& values, double keep) {
  at::_foreach_mul_(averages, keep);
  at::_foreach_addcmul_(averages, values, values, 1 - keep);
}

class rmsprop final : public kernel_base {
public:
  explicit rmsprop(const update_rule& rule)
      : kernel_base{rule},
        alpha_{rule.param("alpha")},
        eps_{rule.param("eps")},
        momentum_{rule.param("momentum")},
        centered_{rule.param("centered") != 0} {}

  std::vector<std::string> state_names() const override {
    std::vector<std::string> names{"square_avg"};
    if (centered_) names.emplace_back("grad_avg");
    if (momentum_ > 0) names.emplace_back("momentum_buffer");
    return names;
  }

  void update(update_operands& x, double rate) const override {
    adjust_gradients(x);
    average_squares(x.state[0], x.gradients, alpha_);
    if (centered_) at::_foreach_lerp_(x.state[1], x.gradients, 1 - alpha_);
    const tensor_list spread =
        at::_foreach_sqrt(centered_ ? at::_foreach_addcmul(x.state[0], x.state[1], x.state[1], -1) : x.state[0]);
    at::_foreach_add_(spread, eps_);
    if (momentum_ == 0) return at::_foreach_addcdiv_(x.weights, x.gradients, spread, -rate);
    at::_foreach_mul_(x.state.back(), momentum_);
    at::_foreach_addcdiv_(x.state.back(), x.gradients, spread);
    at::_foreach_add_(x.weights, x.state.back(), -rate);
  }

private:
  double alpha_;
  double eps_;
  double momentum_;
  bool centered_;
};

class adadelta final : public kernel_base {
public:
  explicit adadelta(const update_rule& rule) : kernel_base{rule}, rho_{rule.param("rho")}, eps_{rule.param("eps")} {}

  std::vector<std::string> state_names() const override { return {"square_avg", "acc_delta"}; }

  void update(update_operands& x, double rate) const override {
    adjust_gradients(x);
    average_squares(x.state[0], x.gradients, rho_);
    const tensor_list spread = at::_foreach_add(x.state[0], eps_);
    const tensor_list deltas = at::_foreach_add(x.state[1], eps_);
    at::_foreach_sqrt_(spread);
    at::_foreach_sqrt_(deltas);
    at::_foreach_div_(deltas, spread);
    at::_foreach_mul_(deltas, x.gradients);
    average_squares(x.state[1], deltas, rho_);
    at::_foreach_add_(x.weights, deltas, -rate);
  }

private:
  double rho_;
  double eps_;
};

}  // namespace

std::unique_ptr<update_kernel> make_update_kernel(const update_rule& rule) {
  if (rule.name == "sgd") return std::make_unique<sgd>(rule);
  if (rule.name == "adagrad") return std::make_unique<adagrad>(rule);
  if (rule.name == "rmsprop") return std::make_unique<rmsprop>(rule);
  if (rule.name == "adadelta") return std::make_unique<adadelta>(rule);
  return std::make_unique<adam>(rule);
}

}  // namespace troupe
