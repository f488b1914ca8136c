// The collectives on whole tensors.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/_sparse_coo_tensor_unsafe.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <c10/util/accumulate.h>

#include "backend.h"

namespace allfold_torch {

using c10d::OpType;

// With a factor in a tensor, the input is the product.
static const void *reduced_input(Call &call, const c10d::ReduceOp &op, const at::Tensor &tensor,
                                 const void *own) {
    if (op.op_ != c10d::ReduceOp::PREMUL_SUM)
        return own;
    at::Tensor input = call.weighted(op, tensor);
    return input.is_same(tensor) ? own : call.input(input);
}

static void allreduce_one(Call &call, const at::Tensor &tensor, const c10d::ReduceOp &reduce_op) {
    allfold_op op = call.operation(reduce_op, tensor);
    void *recv = call.input_output(tensor);
    call.issued(allfold_allreduce(call.comm, reduced_input(call, reduce_op, tensor, recv), recv,
                                  count_of(tensor), dtype_of(tensor), op, &call.options));
}

WorkPtr Backend::allreduce(Tensors &tensors, const c10d::AllreduceOptions &options) {
    if (only(tensors).is_sparse())
        return allreduce_sparse(tensors, options);
    return collective(OpType::ALLREDUCE, tensors[0], options,
                      [&](Call &call) { allreduce_one(call, tensors[0], options.reduceOp); });
}

WorkPtr Backend::allreduce_coalesced(Tensors &tensors,
                                     const c10d::AllreduceCoalescedOptions &options) {
    return collective(OpType::ALLREDUCE_COALESCED, first(tensors), options, [&](Call &call) {
        for (const at::Tensor &tensor : tensors)
            allreduce_one(call, tensor, options.reduceOp);
    });
}

// Every rank gathers all entries. It blocks, since it needs their numbers first.
WorkPtr Backend::allreduce_sparse(Tensors &tensors, const c10d::AllreduceOptions &options) {
    const at::Tensor &tensor = only(tensors);
    TORCH_CHECK_VALUE(options.reduceOp.op_ == c10d::ReduceOp::SUM,
                      "allfold: sparse tensors take only SUM");
    at::AutoDispatchBelowADInplaceOrView untracked;
    c10d::AllgatherOptions blocking;
    blocking.timeout = options.timeout;
    blocking.asyncOp = false;
    auto join = [&](at::Tensor part, const std::vector<int64_t> &rows) {
        std::vector<int64_t> shape = part.sizes().vec();
        shape[0] = c10::sum_integers(rows);
        at::Tensor whole = at::empty(shape, part.options());
        Lists outputs{whole.split_with_sizes(rows)};
        Tensors inputs{part};
        allgather(outputs, inputs, blocking);
        return whole;
    };
    at::Tensor own = tensor.coalesce();
    std::vector<int64_t> rows(size_, 1), header = own.sizes().vec();
    header.push_back(own._nnz());
    at::Tensor headers = join(at::tensor(header).unsqueeze(0), rows);
    for (int rank = 0; rank < size_; rank++) {
        const int64_t *theirs = headers.const_data_ptr<int64_t>() + rank * header.size();
        TORCH_CHECK_WITH(DistBackendError, at::IntArrayRef(theirs, own.dim()) == own.sizes(),
                         "allfold: MISMATCH: rank ", rank, " passed a sparse tensor of shape ",
                         at::IntArrayRef(theirs, own.dim()), ", rank ", rank_, " of ", own.sizes());
        rows[rank] = theirs[own.dim()];
    }
    at::Tensor indices = join(own._indices().t(), rows).t(), values = join(own._values(), rows);
    tensor.copy_(
        at::_sparse_coo_tensor_unsafe(indices, values, own.sizes(), own.options()).coalesce());
    return collective(OpType::_ALLREDUCE_SPARSE, tensor, options,
                      [&](Call &call) { call.add_result(tensor); });
}

WorkPtr Backend::broadcast(Tensors &tensors, const c10d::BroadcastOptions &options) {
    return collective(OpType::BROADCAST, only(tensors), options, [&](Call &call) {
        const at::Tensor &tensor = tensors[0];
        void *buffer = options.rootRank == rank_ ? call.source(tensor) : call.output(tensor);
        call.issued(allfold_broadcast(call.comm, buffer, buffer, count_of(tensor), dtype_of(tensor),
                                      int(options.rootRank), &call.options));
    });
}

WorkPtr Backend::reduce(Tensors &tensors, const c10d::ReduceOptions &options) {
    return collective(OpType::REDUCE, only(tensors), options, [&](Call &call) {
        const at::Tensor &tensor = tensors[0];
        allfold_op op = call.operation(options.reduceOp, tensor);
        bool is_root = options.rootRank == rank_;
        void *own = is_root ? call.input_output(tensor) : call.source(tensor);
        call.issued(allfold_reduce(call.comm, reduced_input(call, options.reduceOp, tensor, own),
                                   is_root ? own : nullptr, count_of(tensor), dtype_of(tensor), op,
                                   int(options.rootRank), &call.options));
    });
}

// It is always a call on the host, so ranks need not agree on a device.
WorkPtr Backend::barrier(const c10d::BarrierOptions &options) {
    await_streams(options.device);
    WorkPtr work = run(collectives_, {OpType::BARRIER, at::kCPU, options.asyncOp, options.timeout},
                       [](Call &call) { call.issued(allfold_barrier(call.comm, &call.options)); });
    if (!options.asyncOp)
        backlog_->settle_collectives();
    // The program may now trust its tensors, and the alarm could come too late for a message.
    std::string hidden = messages_.communicator->take_hidden_failure();
    TORCH_CHECK_WITH(DistBackendError, hidden.empty(), hidden);
    return work;
}

// Every time-out of allfold names all the ranks that are missing.
void Backend::monitoredBarrier(const c10d::BarrierOptions &options, bool) {
    c10d::BarrierOptions blocking = options;
    blocking.asyncOp = false;
    barrier(blocking);
}

} // namespace allfold_torch
