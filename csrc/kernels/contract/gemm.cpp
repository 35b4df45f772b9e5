// Hands a contraction in which both factors are reused to cuBLAS, on the operands as they lie.
#include <cublasLt.h>

#include <algorithm>
#include <stdexcept>
#include <string>

#include "kernels/common/indexer.h"
#include "kernels/contract/ops.h"

namespace fastpw::contract {
namespace {

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    throw std::runtime_error(std::string("fastpw.matvec: ") + cublasGetStatusString(status));
  }
}

cudaDataType_t data_type_of(DType dtype) {
  if (is_half(dtype)) return dtype == DType::kF16 ? CUDA_R_16F : CUDA_R_16BF;
  return dtype == DType::kF32 ? CUDA_R_32F : CUDA_R_64F;
}

cublasOperation_t operation_of(const Gemm::Matrix& matrix) {
  return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

template <typename Setter, typename Descriptor, typename Attribute, typename Value>
void set(Setter setter, Descriptor& descriptor, Attribute attribute, Value value) {
  check(setter(&descriptor, attribute, static_cast<const void*>(&value), sizeof(value)));
}

// One matrix of a batch, as cuBLASLt wants it described.
struct LtMatrix {
  const void* data;
  cublasLtMatrixLayoutOpaque_t layout{};
  uint32_t alignment;

  LtMatrix(const void* data, DType dtype, Offsets<2> sizes, int64_t leading, Dim<1> batch)
      : data(data) {
    check(cublasLtMatrixLayoutInit(&layout, data_type_of(dtype), sizes[0], sizes[1], leading));
    set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
        static_cast<int32_t>(batch.size));
    set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
        batch.stride[0]);
    const uintptr_t bits =
        reinterpret_cast<uintptr_t>(data) | (batch.stride[0] * size_of(dtype)) | 256U;
    alignment = bits & -bits;
  }
};

LtMatrix lt_matrix(const Problem& problem, const Gemm& gemm, const Gemm::Matrix& matrix,
                   int64_t rows, int64_t columns) {
  return {problem.factors.at(matrix.factor).data,
          problem.dtype,
          matrix.transposed ? Offsets<2>{columns, rows} : Offsets<2>{rows, columns},
          matrix.leading,
          {gemm.batches[0].size, {gemm.batches[0].stride.at(matrix.factor)}}};
}

cublasComputeType_t compute_type_of(const Problem& problem, cublasHandle_t handle) {
  if (problem.dtype == DType::kF64) return CUBLAS_COMPUTE_64F;
  cublasMath_t mode{};
  check(cublasGetMathMode(handle, &mode));
  return problem.dtype == DType::kF32 && problem.allow_tf32 && mode == CUBLAS_TF32_TENSOR_OP_MATH
             ? CUBLAS_COMPUTE_32F_FAST_TF32
             : CUBLAS_COMPUTE_32F;
}

}  // namespace

bool launch_with_bias(const Problem& problem, const Gemm& schedule, cublasHandle_t handle,
                      void* workspace, const Device& device) {
  const auto [along_m, along_n] = schedule.bias_stride;
  const bool is_vector = along_n == 0 && problem.beta == 1;
  if (schedule.batches.rank() > 1 || along_m != 1 || !(is_vector || along_n >= schedule.m))
    return false;
  const auto batch = schedule.batches[0];
  const auto output_like = [&](const void* data, int64_t leading, int k) {
    return LtMatrix(data, problem.dtype, {schedule.m, schedule.n}, leading,
                    {batch.size, {batch.stride.at(k)}});
  };
  LtMatrix left = lt_matrix(problem, schedule, schedule.left, schedule.m, schedule.k);
  LtMatrix right = lt_matrix(problem, schedule, schedule.right, schedule.k, schedule.n);
  LtMatrix out = output_like(problem.out, schedule.out_leading, kOut);
  LtMatrix bias = output_like(problem.bias, is_vector ? schedule.m : along_n, kBias);
  LtMatrix& addend = is_vector ? out : bias;

  cublasLtMatmulDescOpaque_t how{};
  check(cublasLtMatmulDescInit(&how, compute_type_of(problem, handle),
                               problem.dtype == DType::kF64 ? CUDA_R_64F : CUDA_R_32F));
  const auto describe = [&](auto attribute, auto value) {
    set(cublasLtMatmulDescSetAttribute, how, attribute, value);
  };
  describe(CUBLASLT_MATMUL_DESC_TRANSA, operation_of(schedule.left));
  describe(CUBLASLT_MATMUL_DESC_TRANSB, operation_of(schedule.right));
  if (is_vector) {
    describe(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    describe(CUBLASLT_MATMUL_DESC_BIAS_POINTER, problem.bias);
    describe(CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE, batch.stride[kBias]);
  }

  cublasLtMatmulPreferenceOpaque_t limits{};
  check(cublasLtMatmulPreferenceInit(&limits));
  const auto limit = [&](auto attribute, auto value) {
    set(cublasLtMatmulPreferenceSetAttribute, limits, attribute, value);
  };
  limit(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kBiasedGemmWorkspaceBytes});
  limit(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  limit(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, left.alignment);
  limit(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, right.alignment);
  limit(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, std::min(out.alignment, bias.alignment));
  limit(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, std::min(out.alignment, bias.alignment));

  // A cuBLAS handle is documented to serve as one of cuBLASLt's.
  auto* light = reinterpret_cast<cublasLtHandle_t>(handle);
  cublasLtMatmulHeuristicResult_t found{};
  int count = 0;
  if (cublasLtMatmulAlgoGetHeuristic(light, &how, &left.layout, &right.layout, &addend.layout,
                                     &out.layout, &limits, 1, &found,
                                     &count) != CUBLAS_STATUS_SUCCESS ||
      count == 0)
    return false;
  ++launches_begun;
  visit_floating(problem.dtype, [&]<typename T>(Type<T>) {
    const auto alpha = static_cast<Wide<T>>(problem.alpha);
    const auto beta = static_cast<Wide<T>>(is_vector ? 0 : problem.beta);
    check(cublasLtMatmul(light, &how, &alpha, left.data, &left.layout, right.data, &right.layout,
                         &beta, addend.data, &addend.layout, problem.out, &out.layout, &found.algo,
                         workspace, kBiasedGemmWorkspaceBytes, device.stream));
  });
  return true;
}

void launch(const Problem& problem, const Gemm& schedule, cublasHandle_t handle) {
  // The handle comes with the user's choice on TF32. By default, a split sum may add up in half.
  cublasMath_t mode{};
  check(cublasGetMathMode(handle, &mode));
  const cublasMath_t wanted = problem.allow_tf32 ? mode : CUBLAS_DEFAULT_MATH;
  check(cublasSetMathMode(handle, static_cast<cublasMath_t>(
                                      wanted | CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION)));
  ++launches_begun;

  Layout<kOperands> calls = schedule.batches;
  const auto batch = calls.take(0);
  const Indexer<kOut + 1, int64_t> origin_of(calls);
  const cudaDataType_t type = data_type_of(problem.dtype);
  const DType out_dtype = problem.out_dtype();
  cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
  visit_floating(problem.dtype, [&]<typename T>(Type<T>) {
    const auto alpha = static_cast<Wide<T>>(problem.alpha);
    const Wide<T> beta = 0;
    for (uint32_t call = 0; call < calls.count() && status == CUBLAS_STATUS_SUCCESS; ++call) {
      const auto origin = origin_of(call);
      const auto data = [&](int f) {
        return static_cast<const T*>(problem.factors[f].data) + origin[f];
      };
      status = cublasGemmStridedBatchedEx_64(
          handle, operation_of(schedule.left), operation_of(schedule.right), schedule.m, schedule.n,
          schedule.k, &alpha, data(schedule.left.factor), type, schedule.left.leading,
          batch.stride[schedule.left.factor], data(schedule.right.factor), type,
          schedule.right.leading, batch.stride[schedule.right.factor], &beta,
          advance(problem.out, origin[kOut], out_dtype), data_type_of(out_dtype),
          schedule.out_leading, batch.stride[kOut], batch.size,
          sizeof(T) == 8 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    }
  });
  check(cublasSetMathMode(handle, mode));
  check(status);
}

}  // namespace fastpw::contract
