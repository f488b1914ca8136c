"""Ways to train one model on several ranks.

Each returns the module whose parameters this rank updates, and a function that takes the whole
batch, leaves the gradients, and returns the whole batch's loss.
"""

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch_model import blocks, loss_of, split_tensors


def whole_batch(model):
    def backward(words, targets):
        loss = loss_of(model(words), targets)
        loss.backward()
        return loss.detach()

    return model, backward


def shared_batch(model, group=None):
    rank, size = dist.get_rank(group), dist.get_world_size(group)

    def backward(words, targets):
        loss = whole_batch(model)[1](words.chunk(size)[rank], targets.chunk(size)[rank])
        dist.all_reduce(loss, group=group)
        return loss / size

    return model, backward


def line(device):
    return init_device_mesh(device.type, (dist.get_world_size(),))


def grid(device, *names):
    return init_device_mesh(device.type, (dist.get_world_size() // 2, 2), mesh_dim_names=names)


def shard(model, mesh):
    for module in (*blocks(model), model):
        fully_shard(module, mesh=mesh)
    return model


def ddp(model, device):
    """Small buckets, so that several are under way during the backward pass."""
    if dist.get_rank() > 0:
        torch.nn.init.zeros_(model[0].weight)  # DDP must bring rank 0's.
    return shared_batch(DistributedDataParallel(model, bucket_cap_mb=0.03))


def fsdp2(model, device):
    return shared_batch(shard(model, line(device)))


def fsdp2_with_replicas(model, device):
    return shared_batch(shard(model, grid(device, "replicas", "shards")))


def tensor_parallel(model, device):
    return whole_batch(split_tensors(model, line(device)))


def tensor_parallel_with_fsdp2(model, device):
    mesh = grid(device, "data", "tensors")
    shard(split_tensors(model, mesh["tensors"]), mesh["data"])
    return shared_batch(model, mesh.get_group("data"))


def functional_collectives(model, device):
    group, size = dist.group.WORLD, dist.get_world_size()

    def backward(words, targets):
        # Each rank starts with some columns of all rows, and trades them for whole rows.
        columns = words.chunk(size, dim=1)[dist.get_rank()].contiguous()
        rows = torch.cat(collectives.all_to_all_single(columns, None, None, group).chunk(size), 1)
        loss = whole_batch(model)[1](rows, targets.chunk(size)[dist.get_rank()])
        gradients = [parameter.grad for parameter in model.parameters()]
        part = collectives.reduce_scatter_tensor(parameters_to_vector(gradients), "sum", 0, group)
        vector_to_parameters(collectives.all_gather_tensor(part / size, 0, group).wait(), gradients)
        return collectives.all_reduce(loss, "sum", group) / size

    return model, backward


def pipeline(model, device, kind):
    rank, size = dist.get_rank(), dist.get_world_size()
    cuts = [0, *(1 + len(blocks(model)) * stage // size for stage in range(1, size)), len(model)]
    part = model[cuts[rank] : cuts[rank + 1]]
    schedule = kind(PipelineStage(part, rank, size, device), n_microbatches=4, loss_fn=loss_of)

    def backward(words, targets):
        losses = []
        inputs = [words] if rank == 0 else []
        schedule.step(
            *inputs, **({"target": targets, "losses": losses} if rank == size - 1 else {})
        )
        loss = torch.stack(losses).mean().detach() if losses else torch.zeros((), device=device)
        dist.broadcast(loss, size - 1)
        return loss

    return part, backward


def pipeline_gpipe(model, device):
    return pipeline(model, device, ScheduleGPipe)


def pipeline_1f1b(model, device):
    return pipeline(model, device, Schedule1F1B)


STYLES = [
    ddp,
    fsdp2,
    tensor_parallel,
    functional_collectives,
    fsdp2_with_replicas,
    tensor_parallel_with_fsdp2,
    pipeline_gpipe,
    pipeline_1f1b,
]
