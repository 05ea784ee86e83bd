// Checks cameras and puts them in the kernels' form, on the host. In numpy that would take longer
// than a small view's kernels.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <array>
#include <optional>

#include "math/camera/pinhole.h"

namespace poptimal {

using Matrices = pybind11::array_t<double, pybind11::array::c_style | pybind11::array::forcecast>;

using Pairs = std::vector<std::array<double, 2>>;

// The first matrix that breaks a rule, and what it must do.
using Fault = std::optional<std::pair<int64_t, const char*>>;

// Rows 1 and 2 from `row` on, crossed: the cofactors of that row of a pose's rotation.
inline std::array<double, 3> cofactors(const double* pose, int row) {
  const double *a = pose + 4 * ((row + 1) % 3), *b = pose + 4 * ((row + 2) % 3);
  return {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]};
}

inline const char* pose_fault(const double* pose) {
  for (int i = 0; i < 16; ++i)
    if (!(std::abs(pose[i]) < 1e15)) return "be finite";
  for (int i = 0; i < 4; ++i)
    if (std::abs(pose[12 + i] - (i == 3)) >= 1e-5)
      return "be rigid, ending in the row 0 0 0 1 (is it transposed?)";
  for (int i = 0; i < 3; ++i)
    for (int j = 0; j <= i; ++j)
      if (std::abs(dot3(pose + 4 * i, pose + 4 * j) - (i == j)) >= kRigidTolerance)
        return "be rigid, with no scale or shear";
  return dot3(pose, cofactors(pose, 0).data()) > 0 ? nullptr : "be rigid, not a mirror image";
}

inline const char* lens_fault(const double* k) {
  for (int i = 0; i < 9; ++i)
    if (!(std::abs(k[i]) < 1e9)) return "be finite";
  if (k[0] <= 1e-3 || k[4] <= 1e-3) return "have positive focal lengths";
  for (int i : {1, 3, 6, 7, 8})
    if (std::abs(k[i] - (i == 8)) >= 1e-4) return "be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]";
  return nullptr;
}

// Of poses [C, 4, 4] or of lenses [C, 3, 3].
inline Fault find_fault(const Matrices& matrices) {
  const bool poses = matrices.shape(1) == 4;
  if (matrices.size() != matrices.shape(0) * (poses ? 16 : 9))
    throw std::invalid_argument("the matrices have the wrong shape");
  for (int64_t row = 0; row < matrices.shape(0); ++row)
    if (const char* rule = (poses ? pose_fault : lens_fault)(matrices.data(row)))
      return {{row, rule}};
  return {};
}

// Lenses [C, 3, 3], from rigid poses and Inria's full projections [C, 4, 4], the tangents of half
// the fields of view [C, 2] and the sizes [C, 2]. Only the projection shows the principal point.
inline std::pair<Matrices, Fault> inria_lenses(const Matrices& poses, const Matrices& projections,
                                               const Pairs& tangents, const Pairs& sizes) {
  const int64_t count = poses.shape(0);
  if (poses.size() != 16 * count || projections.size() != 16 * count ||
      tangents.size() != size_t(count) || sizes.size() != size_t(count))
    throw std::invalid_argument("the matrices have the wrong shape");
  Matrices lenses({count, int64_t(3), int64_t(3)});
  for (int64_t row = 0; row < count; ++row) {
    const double *pose = poses.data() + 16 * row, *full = projections.data() + 16 * row;
    const double determinant = dot3(pose, cofactors(pose, 0).data());
    // An entry of the full projection times the inverse of the rotation.
    const auto entry = [&](int i, int j) {
      return dot3(full + 4 * i, cofactors(pose, j).data()) / determinant;
    };
    double* k = lenses.mutable_data() + 9 * row;
    std::fill_n(k, 8, 0.), k[8] = 1;
    bool fits = std::abs(entry(3, 2) - 1) < 1e-2;
    for (int i = 0; i < 2; ++i) {
      const double half = sizes[row][i] / 2, tangent = tangents[row][i];
      fits &= std::abs(entry(i, i) * tangent - 1) < 1e-2;
      k[4 * i] = half / tangent;
      k[3 * i + 2] = half * (1 + entry(i, 2));
    }
    if (!fits || lens_fault(k))
      return {lenses,
              {{row, "be the view matrix times a projection with the stated field of view"}}};
  }
  return {lenses, {}};
}

// [C, 21]: a Camera in each row, in a world moved to `origin`.
inline pybind11::array_t<float> camera_table(const Matrices& poses, const Matrices& lenses,
                                             const std::vector<std::array<int, 2>>& sizes,
                                             const std::array<double, 3>& origin) {
  const int64_t count = sizes.size();
  if (poses.size() != 16 * count || lenses.size() != 9 * count)
    throw std::invalid_argument("the matrices have the wrong shape");
  pybind11::array_t<float> table({count, int64_t(sizeof(Camera) / sizeof(float))});
  for (int64_t row = 0; row < count; ++row) {
    const double *pose = poses.data() + 16 * row, *k = lenses.data() + 9 * row;
    Camera camera{{},
                  {},
                  {},
                  float(k[0]),
                  float(k[4]),
                  float(k[2]),
                  float(k[5]),
                  float(sizes[row][0]),
                  float(sizes[row][1])};
    // A transpose would do for an exact rotation, but its rounding grows with the distance.
    const std::array<double, 3> inverse[] = {cofactors(pose, 0), cofactors(pose, 1),
                                             cofactors(pose, 2)};
    const double determinant = dot3(pose, inverse[0].data());
    for (int i = 0; i < 3; ++i) {
      const double moved =
          inverse[0][i] * pose[3] + inverse[1][i] * pose[7] + inverse[2][i] * pose[11];
      const double center = -moved / determinant - origin[i];
      camera.eye[i] = center;
      camera.eye_rest[i] = center - camera.eye[i];
      for (int j = 0; j < 3; ++j) camera.rotation[i][j] = pose[4 * i + j];
    }
    reinterpret_cast<Camera*>(table.mutable_data())[row] = camera;
  }
  return table;
}

}  // namespace poptimal
