#pragma once

#include "runtime/worker/data/data_source.hpp"
#include "runtime/worker/data/table.hpp"

namespace troupe {

struct table_rows {
  const table* cells;
  row_list rows;
  std::string target;
};

/// Learns scaling, categories and labels. The first table says which columns there are. Throws `input_error`.
head_schema learn_table_schema(const std::vector<table_rows>& training, const task_config& task);

}  // namespace troupe
