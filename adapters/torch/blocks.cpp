// The collectives that have a block for each rank, in a list or in one tensor.
#include <c10/util/accumulate.h>

#include <numeric>

#include "backend.h"

namespace allfold_torch {

using c10d::OpType;

static bool are_equal(const Counts &counts) {
    return std::equal(counts.begin() + 1, counts.end(), counts.begin());
}

static size_t bytes_of(const Counts &counts, size_t blocks, allfold_dtype dtype) {
    return std::accumulate(counts.begin(), counts.begin() + blocks, size_t(0)) *
           allfold_dtype_size(dtype);
}

// The blocks of one side of a call, as they lie in its buffer.
struct Blocks {
    Call &call;
    const at::Tensor &own; // the other side's tensor
    size_t rank = allfold_comm_rank(call.comm), size = allfold_comm_size(call.comm);
    allfold_dtype dtype = dtype_of(own);
    Counts counts{};
    void *start = nullptr;

    Blocks &of(const Tensors &list, bool is_output) {
        TORCH_CHECK_VALUE(list.size() == size, "allfold: rank ", rank, " passed a list of ",
                          list.size(), " tensors, and the group has ", size, " ranks");
        counts = counts_of(list);
        start = is_output ? call.output(list, own) : const_cast<void *>(call.input(list, own));
        return *this;
    }

    // Without `rows` the blocks are equal.
    Blocks &of(const at::Tensor &whole, bool is_output, const std::vector<int64_t> &rows = {}) {
        TORCH_CHECK_TYPE(whole.dtype() == own.dtype(), "allfold: a call has tensors of ",
                         own.dtype(), " and of ", whole.dtype());
        counts.assign(size, count_of(whole) / size);
        TORCH_CHECK_VALUE(!rows.empty() || whole.numel() % size == 0, "allfold: rank ", rank,
                          " passed ", whole.numel(), " elements to divide among ", size, " ranks");
        if (!rows.empty())
            divide(whole, rows);
        start = is_output ? call.output(whole) : const_cast<void *>(call.input(whole));
        return *this;
    }

    void divide(const at::Tensor &whole, const std::vector<int64_t> &rows) {
        TORCH_CHECK_VALUE(rows.size() == size && whole.dim() > 0 &&
                              *std::min_element(rows.begin(), rows.end()) >= 0 &&
                              c10::sum_integers(rows) == whole.size(0),
                          "allfold: on rank ", rank, " the split sizes ", at::IntArrayRef(rows),
                          " do not divide a tensor of shape ", whole.sizes(), " among ", size,
                          " ranks");
        for (size_t i = 0; i < size; i++)
            counts[i] = rows[i] == 0 ? 0 : count_of(whole) / whole.size(0) * rows[i];
    }

    size_t bytes() const {
        return bytes_of(counts, size, dtype);
    }

    // Checks that the other side's tensor is this rank's block, and gives that block's offset.
    ptrdiff_t own_offset() const {
        TORCH_CHECK_VALUE(counts[rank] == count_of(own), "allfold: rank ", rank, " passed ",
                          count_of(own), " elements for a block of ", counts[rank]);
        return ptrdiff_t(bytes_of(counts, rank, dtype));
    }

    // The other side's buffer as the input of a call that writes these blocks.
    const void *own_input() {
        return call.apart(call.input(own), own.nbytes(), start, bytes(), own_offset());
    }

    // These blocks as the input of a call that writes `recv`.
    const void *input_for(const void *recv) {
        return call.apart(start, bytes(), recv, own.nbytes(), -own_offset());
    }

    void require_equal() const {
        TORCH_CHECK_VALUE(are_equal(counts), "allfold: the tensors of rank ", rank,
                          "'s list differ in size");
    }
};

constexpr bool OUTPUT = true, INPUT = false;

static void check_pairs(const Tensors &outputs, const Tensors &inputs) {
    TORCH_CHECK_VALUE(outputs.size() == inputs.size(), "allfold: a call has ", outputs.size(),
                      " outputs and ", inputs.size(), " inputs");
}

// ---- All-gather ----

template <class Output>
static void allgather_one(Call &call, const Output &output, const at::Tensor &input) {
    Blocks all{call, input};
    const void *send = all.of(output, OUTPUT).own_input();
    call.issued(
        are_equal(all.counts)
            ? allfold_allgather(call.comm, send, all.start, all.counts[0], all.dtype, &call.options)
            : allfold_allgatherv(call.comm, send, all.start, all.counts.data(), nullptr, all.dtype,
                                 &call.options));
}

WorkPtr Backend::allgather(Lists &outputs, Tensors &inputs, const c10d::AllgatherOptions &options) {
    return collective(OpType::ALLGATHER, only(inputs), options,
                      [&](Call &call) { allgather_one(call, only(outputs), inputs[0]); });
}

WorkPtr Backend::_allgather_base(at::Tensor &output, at::Tensor &input,
                                 const c10d::AllgatherOptions &options) {
    return collective(OpType::_ALLGATHER_BASE, input, options,
                      [&](Call &call) { allgather_one(call, output, input); });
}

// `outputs` has a list for each rank.
WorkPtr Backend::allgather_coalesced(Lists &outputs, Tensors &inputs,
                                     const c10d::AllgatherOptions &options) {
    return collective(OpType::ALLGATHER_COALESCED, first(inputs), options, [&](Call &call) {
        for (size_t i = 0; i < inputs.size(); i++) {
            Tensors column;
            for (const Tensors &row : outputs) {
                check_pairs(row, inputs);
                column.push_back(row[i]);
            }
            allgather_one(call, column, inputs[i]);
        }
    });
}

WorkPtr Backend::allgather_into_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                                 const c10d::AllgatherOptions &options) {
    return collective(OpType::_ALLGATHER_BASE, first(inputs), options, [&](Call &call) {
        check_pairs(outputs, inputs);
        for (size_t i = 0; i < inputs.size(); i++)
            allgather_one(call, outputs[i], inputs[i]);
    });
}

// ---- Reduce-scatter ----

template <class Input>
static void reduce_scatter_one(Call &call, const at::Tensor &output, const Input &input,
                               const c10d::ReduceOp &reduce_op) {
    allfold_op op = call.operation(reduce_op, output);
    Blocks all{call, output};
    void *recv = call.output(output);
    const void *send = all.of(input, INPUT).input_for(recv);
    call.issued(are_equal(all.counts)
                    ? allfold_reduce_scatter(call.comm, send, recv, all.counts[0], all.dtype, op,
                                             &call.options)
                    : allfold_reduce_scatterv(call.comm, send, recv, all.counts.data(), nullptr,
                                              all.dtype, op, &call.options));
}

WorkPtr Backend::reduce_scatter(Tensors &outputs, Lists &inputs,
                                const c10d::ReduceScatterOptions &options) {
    return collective(OpType::REDUCE_SCATTER, only(outputs), options, [&](Call &call) {
        Tensors blocks;
        for (const at::Tensor &block : only(inputs))
            blocks.push_back(call.weighted(options.reduceOp, block));
        reduce_scatter_one(call, outputs[0], blocks, options.reduceOp);
    });
}

WorkPtr Backend::_reduce_scatter_base(at::Tensor &output, at::Tensor &input,
                                      const c10d::ReduceScatterOptions &options) {
    return collective(OpType::_REDUCE_SCATTER_BASE, output, options, [&](Call &call) {
        reduce_scatter_one(call, output, call.weighted(options.reduceOp, input), options.reduceOp);
    });
}

WorkPtr Backend::reduce_scatter_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                                 const c10d::ReduceScatterOptions &options) {
    return collective(OpType::_REDUCE_SCATTER_BASE, first(outputs), options, [&](Call &call) {
        check_pairs(outputs, inputs);
        for (size_t i = 0; i < inputs.size(); i++)
            reduce_scatter_one(call, outputs[i], call.weighted(options.reduceOp, inputs[i]),
                               options.reduceOp);
    });
}

// ---- Gather and scatter ----

// `output` is null on all ranks but the root.
template <class Output>
static void gather_one(Call &call, const Output *output, const at::Tensor &input, int64_t root) {
    Blocks all{call, input};
    if (output)
        all.of(*output, OUTPUT).require_equal();
    const void *send = output ? all.own_input() : call.source(input);
    call.issued(allfold_gather(call.comm, send, all.start, count_of(input), all.dtype, int(root),
                               &call.options));
}

WorkPtr Backend::gather(Lists &outputs, Tensors &inputs, const c10d::GatherOptions &options) {
    return collective(OpType::GATHER, only(inputs), options, [&](Call &call) {
        gather_one(call, options.rootRank == rank_ ? &only(outputs) : nullptr, inputs[0],
                   options.rootRank);
    });
}

#ifdef ALLFOLD_TORCH_GATHER_SINGLE
WorkPtr Backend::gather_single(at::Tensor &output, at::Tensor &input,
                               const c10d::GatherOptions &options) {
    return collective(OpType::GATHER, input, options, [&](Call &call) {
        gather_one(call, options.rootRank == rank_ ? &output : nullptr, input, options.rootRank);
    });
}
#endif

WorkPtr Backend::scatter(Tensors &outputs, Lists &inputs, const c10d::ScatterOptions &options) {
    return collective(OpType::SCATTER, only(outputs), options, [&](Call &call) {
        Blocks all{call, outputs[0]};
        void *recv = call.output(outputs[0]);
        const void *send = nullptr;
        if (options.rootRank == rank_) {
            all.of(only(inputs), INPUT).require_equal();
            send = all.input_for(recv);
        }
        call.issued(allfold_scatter(call.comm, send, recv, count_of(outputs[0]), all.dtype,
                                    int(options.rootRank), &call.options));
    });
}

// ---- All-to-all ----

// A rank cannot tell from its own counts whether all the others' are equal.
static void alltoall_varied(Call &call, const Blocks &out, const Blocks &in) {
    const void *send = call.apart(in.start, in.bytes(), out.start, out.bytes(), std::nullopt);
    call.issued(allfold_alltoallv(call.comm, send, in.counts.data(), nullptr, out.start,
                                  out.counts.data(), nullptr, in.dtype, &call.options));
}

WorkPtr Backend::alltoall(Tensors &outputs, Tensors &inputs, const c10d::AllToAllOptions &options) {
    return collective(OpType::ALLTOALL, first(inputs), options, [&](Call &call) {
        Blocks out{call, inputs[0]}, in{call, inputs[0]};
        alltoall_varied(call, out.of(outputs, OUTPUT), in.of(inputs, INPUT));
    });
}

WorkPtr Backend::alltoall_base(at::Tensor &output, at::Tensor &input,
                               std::vector<int64_t> &output_rows, std::vector<int64_t> &input_rows,
                               const c10d::AllToAllOptions &options) {
    return collective(OpType::ALLTOALL_BASE, input, options, [&](Call &call) {
        Blocks out{call, input}, in{call, input};
        out.of(output, OUTPUT, output_rows);
        in.of(input, INPUT, input_rows);
        if (!output_rows.empty() || !input_rows.empty())
            return alltoall_varied(call, out, in);
        TORCH_CHECK_VALUE(output.numel() == input.numel(), "allfold: rank ", rank_, " passed ",
                          input.numel(), " elements in and ", output.numel(),
                          " out, with no split sizes");
        const void *send = call.apart(in.start, in.bytes(), out.start, out.bytes(), 0);
        call.issued(
            allfold_alltoall(call.comm, send, out.start, in.counts[0], in.dtype, &call.options));
    });
}

} // namespace allfold_torch
