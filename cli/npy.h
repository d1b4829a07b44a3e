// NumPy's .npy files: https://numpy.org/doc/stable/reference/generated/numpy.lib.format.html
#pragma once

#include <memory>
#include <string>
#include <tensorkiln/tensorkiln.hpp>
#include <variant>
#include <vector>

namespace kiln::cli {

struct HostArray {
  std::string name;
  kiln_dtype dtype;
  std::vector<int64_t> shape;
  std::vector<char> bytes;

  Array view() const { return array(name.c_str(), bytes.data(), dtype, shape); }
  std::variant<int64_t, uint64_t, double> element(size_t index) const;
};

/// Takes either byte order, and C or Fortran order.
HostArray read_npy(const std::string& path);
/// The array is on the host. The format has no bfloat16, so that is widened to float32.
void write_npy(const std::string& path, const Array& array);

}  // namespace kiln::cli
