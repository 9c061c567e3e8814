// What troupe finds out about a failure. Events hold these, so their names are part of the journal's format.
#pragma once

#include "messages/vocabulary.hpp"

namespace troupe {

struct code_place {
  std::string file;
  std::int64_t line = 0;
  std::string function;
  std::string text;  // Of the line, if the file could be read.

  bool operator==(const code_place&) const = default;
};

/// Where one Python process stood.
struct process_stack {
  int rank = 0;
  int pid = 0;
  bool is_loader_worker = false;
  std::vector<code_place> frames;  // The innermost first. None if the process did not answer.
  std::optional<code_place> own;   // The innermost that is in the user's code.
};

/// What a step showed when it was made again.
enum class step_fault { none, high_loss, loss, weights };
constexpr auto names_of(step_fault /*tag*/) { return std::array{"none", "high_loss", "loss", "weights"}; }

struct blamed_row {
  std::int64_t place = 0;  // Among the rows of the step's batches, from 0.
  std::string index;       // In the data set, if that is known.
  std::string holds;       // "NaN", "inf" or "-inf". Empty if the step is merely fine without it.
  std::string input;       // The part of the batch that holds that.
};

/// `elsewhere` is a tensor that was not finite when the step first used it.
enum class origin_kind { input, output, gradient, elsewhere };
constexpr auto names_of(origin_kind /*tag*/) { return std::array{"input", "output", "gradient", "elsewhere"}; }

/// Where a value that is not finite first appeared.
struct fault_origin {
  origin_kind kind = origin_kind::output;
  std::string value;
  std::string operation;
  std::string module;  // The innermost that was running.
  std::optional<code_place> place;
};

/// Its norms, as multiples of those in the step before.
struct layer_change {
  std::string name;
  double gradient = 1;
  double update = 1;
};

/// One replica's part of an autopsy.
struct step_findings {
  int rank = 0;
  step_number step = 0;
  step_fault fault = step_fault::none;
  std::optional<double> loss;
  std::optional<double> loss_before;
  std::string spoilt;  // The first tensor of the state that the step left not finite.
  std::int64_t row_count = 0;
  std::vector<std::string> rows;  // The indices of the first ones, if the data has any.
  std::vector<blamed_row> blamed;
  bool rows_were_tried = false;
  std::optional<fault_origin> origin;
  std::vector<layer_change> layers;
  std::string batch_file;  // In the run directory.
  std::string failure;     // Why it was not finished.
};

}  // namespace troupe
