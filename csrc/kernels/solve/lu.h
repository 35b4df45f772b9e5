// The LU factorisation of one small matrix, with row pivoting. Every index is a compile-time
// constant, so the matrix stays in registers.
#pragma once

#include <cmath>

#include "kernels/common/numeric.h"

namespace fastpw::solve {

template <typename T>
FASTPW_HD void swap_if(bool wanted, T& a, T& b) {
  const T first = a;
  a = wanted ? b : a;
  b = wanted ? first : b;
}

template <typename T, int N>
struct Lu {
  using Vector = Array<T, N>;

  Array<Vector, N> rows;  // U, and below it L without its diagonal of ones.
  Array<int, N> pivots;   // Row k was swapped with this one.

  // In place. As in stock, a column is scaled by its pivot's reciprocal, so that the same matrices
  // come out as exactly singular.
  FASTPW_HD void factorise() {
    static_for<N>([&](auto k) {
      swap_in_pivot<k>();
      const T scale = rows[k][k] == 0 ? 1 : 1 / rows[k][k];
      FASTPW_UNROLL
      for (int i = k + 1; i < N; ++i) {
        rows[i][k] *= scale;
        FASTPW_UNROLL
        for (int j = k + 1; j < N; ++j) rows[i][j] = std::fma(-rows[i][k], rows[k][j], rows[i][j]);
      }
    });
  }

  // LAPACK's: the first pivot that is 0, counted from 1.
  [[nodiscard]] FASTPW_HD int info() const {
    int first = 0;
    FASTPW_UNROLL
    for (int k = N - 1; k >= 0; --k) first = rows[k][k] == 0 ? k + 1 : first;
    return first;
  }

  [[nodiscard]] FASTPW_HD T determinant() const {
    return signed_product([](T pivot) { return pivot; });
  }

  [[nodiscard]] FASTPW_HD T sign() const {
    return signed_product([](T pivot) { return static_cast<T>(int{pivot > 0} - int{pivot < 0}); });
  }

  [[nodiscard]] FASTPW_HD T log_abs_determinant() const {
    T sum = 0;
    FASTPW_UNROLL
    for (int k = 0; k < N; ++k) sum += std::log(std::abs(rows[k][k]));
    return sum;
  }

  // Gives a singular matrix a finite inverse.
  FASTPW_HD void replace_zero_pivots(T by) {
    FASTPW_UNROLL
    for (int k = 0; k < N; ++k) rows[k][k] = rows[k][k] == 0 ? by : rows[k][k];
  }

  // The row of the matrix that each row of the factors came from.
  [[nodiscard]] FASTPW_HD Array<int, N> order() const {
    Array<int, N> order;
    FASTPW_UNROLL
    for (int k = 0; k < N; ++k) order[k] = k;
    FASTPW_UNROLL
    for (int k = 0; k < N; ++k) {
      FASTPW_UNROLL
      for (int i = 0; i < N; ++i) {
        if (i != k) swap_if(pivots[k] == i, order[k], order[i]);
      }
    }
    return order;
  }

  // L U x = b, for a b that is in order().
  FASTPW_HD void solve(Vector& x) const {
    FASTPW_UNROLL
    for (int i = 0; i < N; ++i) {
      FASTPW_UNROLL
      for (int j = 0; j < i; ++j) x[i] = std::fma(-rows[i][j], x[j], x[i]);
    }
    FASTPW_UNROLL
    for (int i = N - 1; i >= 0; --i) {
      FASTPW_UNROLL
      for (int j = N - 1; j > i; --j) x[i] = std::fma(-rows[i][j], x[j], x[i]);
      x[i] /= rows[i][i];
    }
  }

  // The transposed system. Here it is the result that is in order().
  FASTPW_HD void solve_transposed(Vector& x) const {
    FASTPW_UNROLL
    for (int i = 0; i < N; ++i) {
      FASTPW_UNROLL
      for (int j = 0; j < i; ++j) x[i] = std::fma(-rows[j][i], x[j], x[i]);
      x[i] /= rows[i][i];
    }
    FASTPW_UNROLL
    for (int i = N - 1; i >= 0; --i) {
      FASTPW_UNROLL
      for (int j = N - 1; j > i; --j) x[i] = std::fma(-rows[j][i], x[j], x[i]);
    }
  }

 private:
  template <int K>
  FASTPW_HD void swap_in_pivot() {
    T largest = std::abs(rows[K][K]);
    pivots[K] = K;
    FASTPW_UNROLL
    for (int i = K + 1; i < N; ++i) {
      const bool is_larger = std::abs(rows[i][K]) > largest;
      pivots[K] = is_larger ? i : pivots[K];
      largest = is_larger ? std::abs(rows[i][K]) : largest;
    }
    FASTPW_UNROLL
    for (int i = K + 1; i < N; ++i) {
      FASTPW_UNROLL
      for (int j = 0; j < N; ++j) swap_if(pivots[K] == i, rows[K][j], rows[i][j]);
    }
  }

  // Of `term(pivot)`, negated for each swap.
  [[nodiscard]] FASTPW_HD T signed_product(auto term) const {
    T product = 1;
    FASTPW_UNROLL
    for (int k = 0; k < N; ++k) product *= pivots[k] == k ? term(rows[k][k]) : -term(rows[k][k]);
    return product;
  }
};

}  // namespace fastpw::solve
