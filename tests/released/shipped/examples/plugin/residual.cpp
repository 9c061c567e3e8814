#include <torch/nn/modules/linear.h>
#include <troupe/task.hpp>

#include <fstream>

namespace {

class residual_net : public torch::nn::Module {
public:
  residual_net(std::int64_t inputs, std::int64_t width, int blocks, std::int64_t classes)
      : input_{register_module("input", torch::nn::Linear(inputs, width))},
        output_{register_module("output", torch::nn::Linear(width, classes))} {
    for (int block = 0; block < blocks; ++block)
      blocks_.emplace_back(register_module("block" + std::to_string(block), torch::nn::Linear(width, width)));
  }

  at::Tensor forward(const at::Tensor& images) {
    at::Tensor x = input_(images.flatten(1));
    for (torch::nn::Linear& block : blocks_) x = x + block(x.relu());
    return output_(x.relu());
  }

private:
  torch::nn::Linear input_;
  torch::nn::Linear output_;
  std::vector<torch::nn::Linear> blocks_;
};

class residual_task : public troupe::module_task<residual_net> {
public:
  explicit residual_task(const troupe::task_options& options)
      : module_task{std::make_shared<residual_net>(c10::multiply_integers(options.heads.at("").input_shape),
                                                   options.param("width", 128), options.param("blocks", 2),
                                                   options.param("classes", 10))} {}

  troupe::weighted_mean loss(const troupe::batch& batch) override {
    return {at::cross_entropy_loss(module().forward(batch.inputs), batch.targets), static_cast<double>(batch.rows)};
  }

  // The rest is optional.

  troupe::batch_metrics metrics(const troupe::batch& batch) override {
    const at::Tensor logits = module().forward(batch.inputs);
    const auto rows = static_cast<double>(batch.rows);
    return {{"loss", {at::cross_entropy_loss(logits, batch.targets), rows}},
            {"accuracy", {logits.argmax(1).eq(batch.targets).to(at::kDouble).mean(), rows}}};
  }

  std::vector<std::string> decode(const troupe::batch& batch, std::int64_t /*beam_size*/) override {
    const at::Tensor classes = module().forward(batch.inputs).argmax(1).cpu();
    std::vector<std::string> rows;
    rows.reserve(static_cast<std::size_t>(batch.rows));
    for (std::int64_t row = 0; row < batch.rows; ++row)
      rows.push_back(std::to_string(classes[row].item<std::int64_t>()));
    return rows;
  }

  void on_step_end(const troupe::callback_context& context) override {
    if (context.step % 100 == 0)
      std::ofstream{context.dir + "/loss.txt"} << context.step << ' ' << context.metrics.at("loss") << '\n';
  }

  void on_eval_end(const troupe::callback_context& context) override {
    std::ofstream{context.dir + "/accuracy.txt"} << context.step << ' ' << context.metrics.at("accuracy") << '\n';
  }
};

}  // namespace

TROUPE_PLUGIN(residual_task);
