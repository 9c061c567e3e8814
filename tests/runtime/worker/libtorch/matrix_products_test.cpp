#include "runtime/worker/libtorch/engine/matrix_products.hpp"

#include <ATen/ATen.h>
#include <catch2/catch_all.hpp>

namespace troupe::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

struct replaced_kernels {
  replaced_kernels() {
    if (!use_fastest_matrix_products()) SKIP("LibTorch's own kernels are used on this processor");
    at::manual_seed(0);
  }
};

at::Tensor matrix(std::int64_t rows, std::int64_t columns, std::string_view layout = "rows") {
  if (layout == "columns") return at::randn({columns, rows}).t();
  if (layout == "gaps") return at::randn({rows, columns + 3}).narrow(1, 1, columns);
  if (layout == "unaligned")
    return at::randn({(rows * columns) + 1}).narrow(0, 1, rows * columns).view({rows, columns});
  return layout == "repeated" ? at::randn({1, columns}).expand({rows, columns}) : at::randn({rows, columns});
}

/// With bfloat16 or TF32 inside, the error would be over 1e-2.
double error_of(const at::Tensor& single, const at::Tensor& exact) {
  REQUIRE(single.sizes() == exact.sizes());
  return (single.to(at::kDouble) - exact).abs().max().item<double>();
}

TEST_CASE_METHOD(replaced_kernels, "products have float32's precision in every layout, with any bias and factors") {
  const std::string_view left_layout = GENERATE("rows", "columns", "gaps", "unaligned", "repeated");
  const std::string_view right_layout = GENERATE("rows", "columns", "gaps", "unaligned", "repeated");
  const std::int64_t rows = GENERATE(64, 63);
  CAPTURE(left_layout, right_layout, rows);
  const at::Tensor left = matrix(rows, 264, left_layout);
  const at::Tensor right = matrix(264, 136, right_layout);
  const at::Tensor exact = left.to(at::kDouble).mm(right.to(at::kDouble));
  CHECK(error_of(left.mm(right), exact) < 2e-4);
  for (const at::Tensor& bias : {at::randn({136}), at::randn({1}), at::randn({rows, 136})}) {
    CHECK(error_of(at::addmm(bias, left, right), exact + bias) < 2e-4);
    CHECK(error_of(at::addmm(bias, left, right, 2, 0.5), (0.5 * exact) + (2 * bias)) < 2e-4);
  }
}

TEST_CASE_METHOD(replaced_kernels, "a product's bits depend neither on earlier products nor on where it is in memory") {
  const at::Tensor left = matrix(64, 784, "unaligned");
  const at::Tensor right = matrix(784, 256, "columns");
  const at::Tensor first = left.mm(right);
  for (const std::int64_t rows : {8, 72, 256}) matrix(rows, 784).mm(right);
  CHECK(left.clone().mm(right).equal(first));
}

TEST_CASE_METHOD(replaced_kernels, "a NaN reaches its row of a product and no other") {
  const at::Tensor left = matrix(64, 256);
  left[5][7] = NAN;
  const at::Tensor spoiled = left.mm(at::zeros({256, 128})).isnan();
  CHECK(spoiled[5].all().item<bool>());
  CHECK(spoiled.sum().item<std::int64_t>() == 128);
}

TEST_CASE_METHOD(replaced_kernels, "operands that do not fit get LibTorch's own errors") {
  CHECK_THROWS_WITH(matrix(64, 256).mm(matrix(128, 256)), ContainsSubstring("cannot be multiplied"));
  CHECK_THROWS_WITH(matrix(64, 256).mm(matrix(256, 128).to(at::kDouble)), ContainsSubstring("dtype"));
  CHECK_THROWS_WITH(at::addmm(at::zeros({5}), matrix(64, 256), matrix(256, 128)), ContainsSubstring("size"));
}

}  // namespace
}  // namespace troupe::testing
