// One call of PyTorch: turns its tensors into buffers, and keeps what must outlive its return.
#pragma once

#include <ATen/core/Tensor.h>
#include <allfold.h>
#include <torch/csrc/distributed/c10d/Types.hpp>

#include <vector>

namespace allfold_torch {

using Tensors = std::vector<at::Tensor>;
using Counts = std::vector<size_t>;

// Complex numbers count as two elements, and types that allfold lacks as their bytes.
allfold_dtype dtype_of(const at::Tensor &tensor);
size_t count_of(const at::Tensor &tensor);
Counts counts_of(const Tensors &blocks);

// What is left of a call once it has been issued.
struct Remains {
    std::vector<allfold_request *> requests;
    Tensors held;                                          // whose memory the call uses
    Tensors results;                                       // the value of its future
    std::vector<std::pair<at::Tensor, at::Tensor>> copies; // outputs, and their stand-ins

    // Copies the stand-ins to their outputs, on the current stream.
    void unpack();
};

class Call {
  public:
    Call(allfold_comm *handle, at::Device device, bool is_async, int64_t timeout_ms);
    Call(const Call &) = delete;

    allfold_comm *const comm;
    allfold_call options = ALLFOLD_CALL_INIT;
    Remains remains;
    bool has_failed_in_library = false;

    void use_requests();

    // Takes the status of a function of allfold that was given `options`.
    void issued(allfold_status status);

    // Each gives the tensor's own memory if it is contiguous, and else that of a stand-in.
    const void *input(const at::Tensor &tensor);
    void *output(const at::Tensor &tensor);
    void *input_output(const at::Tensor &tensor);

    // An input that is also the call's result, on a rank that only sends.
    void *source(const at::Tensor &tensor);

    // The same for blocks, which then lie one after another. They have the type of `like`.
    const void *input(const Tensors &blocks, const at::Tensor &like);
    void *output(const Tensors &blocks, const at::Tensor &like);

    // Gives `send`, or a copy if it overlaps `recv` anywhere but at the offset `in_place`.
    const void *apart(const void *send, size_t send_bytes, const void *recv, size_t recv_bytes,
                      std::optional<ptrdiff_t> in_place);

    // Sets the scale of the calls that follow. A factor in a tensor is left to `weighted`.
    allfold_op operation(const c10d::ReduceOp &op, const at::Tensor &tensor);
    at::Tensor weighted(const c10d::ReduceOp &op, const at::Tensor &tensor);

    void add_result(const at::Tensor &tensor);

  private:
    bool is_usable(const at::Tensor &tensor);
    bool are_usable(const Tensors &blocks, const at::Tensor &like);
    at::Tensor stand_in(const at::Tensor &tensor, bool is_read);
    Tensors stand_ins(const Tensors &blocks, void **start);

    at::Device device_;
    bool is_async_;
    allfold_request *request_ = nullptr;
    double scale_ = 1;
};

} // namespace allfold_torch
