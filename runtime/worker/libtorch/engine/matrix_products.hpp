#pragma once

namespace troupe {

/// On AMD processors MKL uses no AVX-512, and a second thread can make it slower. There, this has LibTorch's `mm` and
/// `addmm` go to the oneDNN that it already uses for convolutions: for every task, and still in full float32.
/// Returns whether they do. Only the first call does anything.
bool use_fastest_matrix_products();

}  // namespace troupe
