// One call of PyTorch: turns its tensors into buffers, and keeps what must outlive its return.
#include "call.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include "communicator.h"

namespace allfold_torch {

// Copies are no part of the program's graph, and may write to parameters and inference tensors.
using Untracked = at::AutoDispatchBelowADInplaceOrView;

static std::optional<allfold_dtype> find_dtype(at::ScalarType type) {
    static constexpr std::pair<at::ScalarType, allfold_dtype> table[] = {
        {at::kFloat, ALLFOLD_F32},
        {at::kBFloat16, ALLFOLD_BF16},
        {at::kHalf, ALLFOLD_F16},
        {at::kDouble, ALLFOLD_F64},
        {at::kLong, ALLFOLD_I64},
        {at::kInt, ALLFOLD_I32},
        {at::kShort, ALLFOLD_I16},
        {at::kChar, ALLFOLD_I8},
        {at::kByte, ALLFOLD_U8},
        {at::kBool, ALLFOLD_BOOL},
        {at::kUInt16, ALLFOLD_U16},
        {at::kUInt32, ALLFOLD_U32},
        {at::kUInt64, ALLFOLD_U64},
        {at::kFloat8_e4m3fn, ALLFOLD_F8E4M3},
        {at::kFloat8_e5m2, ALLFOLD_F8E5M2},
        {at::kComplexHalf, ALLFOLD_F16},
        {at::kComplexFloat, ALLFOLD_F32},
        {at::kComplexDouble, ALLFOLD_F64}};
    for (const auto &row : table)
        if (row.first == type)
            return row.second;
    return std::nullopt;
}

allfold_dtype dtype_of(const at::Tensor &tensor) {
    return find_dtype(tensor.scalar_type()).value_or(ALLFOLD_U8);
}

size_t count_of(const at::Tensor &tensor) {
    return tensor.numel() * tensor.itemsize() / allfold_dtype_size(dtype_of(tensor));
}

Counts counts_of(const Tensors &blocks) {
    Counts counts;
    for (const at::Tensor &block : blocks)
        counts.push_back(count_of(block));
    return counts;
}

void Remains::unpack() {
    for (auto &[output, stand_in] : copies) {
        Untracked untracked;
        output.copy_(stand_in);
    }
    copies.clear();
}

Call::Call(allfold_comm *handle, at::Device device, bool is_async, int64_t timeout_ms)
    : comm(handle), device_(device), is_async_(is_async) {
    options.memory = device.is_cuda() ? ALLFOLD_CUDA : ALLFOLD_HOST;
    options.timeout_ms = timeout_ms;
}

void Call::use_requests() {
    options.request = &request_;
}

void Call::issued(allfold_status status) {
    has_failed_in_library = status != ALLFOLD_OK;
    check(status);
    if (request_)
        remains.requests.push_back(std::exchange(request_, nullptr));
}

// ---- Buffers ----

bool Call::is_usable(const at::Tensor &tensor) {
    TORCH_CHECK_VALUE(tensor.device() == device_, "allfold: a call has tensors on ", device_,
                      " and on ", tensor.device());
    TORCH_CHECK_VALUE(tensor.layout() == at::kStrided && !tensor.is_nested(),
                      "allfold: this call takes only dense tensors");
    if (is_async_)
        remains.held.push_back(tensor);
    return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

// As the chunks of one tensor are.
bool Call::are_usable(const Tensors &blocks, const at::Tensor &like) {
    bool all = true;
    const char *end = nullptr;
    for (const at::Tensor &block : blocks) {
        TORCH_CHECK_TYPE(block.dtype() == like.dtype(), "allfold: a call has tensors of ",
                         like.dtype(), " and of ", block.dtype());
        all &= is_usable(block);
        const char *start = static_cast<const char *>(block.const_data_ptr());
        all &= start && (!end || (start == end && block.is_alias_of(blocks[0])));
        end = start + block.nbytes();
    }
    return all;
}

at::Tensor Call::stand_in(const at::Tensor &tensor, bool is_read) {
    Untracked untracked;
    at::Tensor made = remains.held.emplace_back(at::empty(tensor.sizes(), tensor.options()));
    return is_read ? made.copy_(tensor) : made;
}

Tensors Call::stand_ins(const Tensors &blocks, void **start) {
    Untracked untracked;
    int64_t total = 0, offset = 0;
    for (const at::Tensor &block : blocks)
        total += block.numel();
    at::Tensor whole = remains.held.emplace_back(at::empty({total}, blocks[0].options()));
    *start = whole.data_ptr();
    Tensors parts;
    for (const at::Tensor &block : blocks) {
        parts.push_back(whole.narrow(0, offset, block.numel()).view(block.sizes()));
        offset += block.numel();
    }
    return parts;
}

void Call::add_result(const at::Tensor &tensor) {
    if (is_async_)
        remains.results.push_back(tensor);
}

const void *Call::input(const at::Tensor &tensor) {
    return is_usable(tensor) ? tensor.const_data_ptr() : stand_in(tensor, true).const_data_ptr();
}

void *Call::source(const at::Tensor &tensor) {
    add_result(tensor);
    return const_cast<void *>(input(tensor));
}

void *Call::output(const at::Tensor &tensor) {
    add_result(tensor);
    if (is_usable(tensor))
        return tensor.data_ptr();
    return remains.copies.emplace_back(tensor, stand_in(tensor, false)).second.data_ptr();
}

void *Call::input_output(const at::Tensor &tensor) {
    add_result(tensor);
    if (is_usable(tensor))
        return tensor.data_ptr();
    return remains.copies.emplace_back(tensor, stand_in(tensor, true)).second.data_ptr();
}

const void *Call::input(const Tensors &blocks, const at::Tensor &like) {
    if (are_usable(blocks, like))
        return blocks[0].const_data_ptr();
    Untracked untracked;
    void *start = nullptr;
    Tensors parts = stand_ins(blocks, &start);
    for (size_t i = 0; i < blocks.size(); i++)
        parts[i].copy_(blocks[i]);
    return start;
}

void *Call::output(const Tensors &blocks, const at::Tensor &like) {
    for (const at::Tensor &block : blocks)
        add_result(block);
    if (are_usable(blocks, like))
        return blocks[0].data_ptr();
    void *start = nullptr;
    Tensors parts = stand_ins(blocks, &start);
    for (size_t i = 0; i < blocks.size(); i++)
        remains.copies.emplace_back(blocks[i], parts[i]);
    return start;
}

const void *Call::apart(const void *send, size_t send_bytes, const void *recv, size_t recv_bytes,
                        std::optional<ptrdiff_t> in_place) {
    ptrdiff_t offset = intptr_t(send) - intptr_t(recv);
    if (send_bytes == 0 || offset == in_place || offset >= ptrdiff_t(recv_bytes) ||
        -offset >= ptrdiff_t(send_bytes))
        return send;
    at::Tensor bytes = at::from_blob(const_cast<void *>(send), {int64_t(send_bytes)},
                                     at::device(device_).dtype(at::kByte));
    return stand_in(bytes, true).const_data_ptr();
}

// ---- Operations ----

static const c10d::NCCLPreMulSumSupplement *factor_of(const c10d::ReduceOp &op) {
    if (op.op_ != c10d::ReduceOp::PREMUL_SUM)
        return nullptr;
    TORCH_CHECK_VALUE(op.supplement_, "allfold: PREMUL_SUM needs a factor");
    return static_cast<const c10d::NCCLPreMulSumSupplement *>(op.supplement_.get());
}

allfold_op Call::operation(const c10d::ReduceOp &op, const at::Tensor &tensor) {
    // In the order of ReduceOp::RedOpType.
    static constexpr allfold_op table[] = {ALLFOLD_SUM, ALLFOLD_AVG,  ALLFOLD_PROD,
                                           ALLFOLD_MIN, ALLFOLD_MAX,  ALLFOLD_BAND,
                                           ALLFOLD_BOR, ALLFOLD_BXOR, ALLFOLD_SUM};
    TORCH_CHECK_VALUE(op.op_ < std::size(table), "allfold: the ReduceOp is unknown");
    allfold_op found = table[op.op_];
    TORCH_CHECK_TYPE(find_dtype(tensor.scalar_type()), "allfold: cannot reduce ", tensor.dtype());
    TORCH_CHECK_VALUE(!tensor.is_complex() || found == ALLFOLD_SUM || found == ALLFOLD_AVG,
                      "allfold: ", allfold_op_name(found), " is not served on complex tensors");
    if (const auto *factor = factor_of(op); factor && !factor->tensor_factor.defined()) {
        scale_ = factor->double_factor;
        options.scale = &scale_;
    }
    return found;
}

// Reading the factor would wait for its stream, and fix it in a graph.
at::Tensor Call::weighted(const c10d::ReduceOp &op, const at::Tensor &tensor) {
    const auto *factor = factor_of(op);
    if (!factor || !factor->tensor_factor.defined())
        return tensor;
    TORCH_CHECK_TYPE(tensor.is_floating_point() || tensor.is_complex(),
                     "allfold: PREMUL_SUM is not defined on ", tensor.dtype());
    Untracked untracked;
    at::Tensor product = tensor.mul(factor->tensor_factor.reshape({})).to(tensor.scalar_type());
    remains.held.insert(remains.held.end(), {tensor, product});
    if (factor->tensor_factor.device() == device_)
        remains.held.push_back(factor->tensor_factor);
    return product;
}

} // namespace allfold_torch
