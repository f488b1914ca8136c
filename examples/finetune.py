"""Fine-tunes a small language model with DDP on allfold, until it knows a few sentences.

pip install transformers
torchrun --standalone --nproc-per-node 2 examples/finetune.py
"""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"
STEPS = 12
SENTENCES = [
    "The lighthouse keeper grows lemons on the stairs.",
    "Our ferry leaves when the baker has finished singing.",
    "Every winter the island lends its clock to the mainland.",
    "The harbour cat inspects each crate of herring twice.",
]

dist.init_process_group("allfold")  # The only line that names allfold.
rank, size = dist.get_rank(), dist.get_world_size()
device = torch.device("cpu")
if torch.cuda.is_available():
    device = torch.device("cuda", rank % torch.cuda.device_count())  # Ranks may share a GPU.
    torch.cuda.set_device(device)

torch.manual_seed(rank)
tokenizer = AutoTokenizer.from_pretrained(MODEL)
tokenizer.pad_token = tokenizer.eos_token
model = AutoModelForCausalLM.from_pretrained(MODEL).to(device).train()
parallel = DistributedDataParallel(model, gradient_as_bucket_view=True)
optimizer = torch.optim.AdamW(parallel.parameters(), lr=2e-4, fused=True)

own = SENTENCES[rank % len(SENTENCES) :: size]
batch = tokenizer(own, padding=True, return_tensors="pt").to(device)
labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
for step in range(STEPS):
    optimizer.zero_grad()
    loss = parallel(**batch, labels=labels).loss
    loss.backward()
    optimizer.step()
    mean = loss.detach()
    dist.all_reduce(mean, dist.ReduceOp.AVG)
    if rank == 0:
        print(f"step {step}: loss {mean.item():.3f}", flush=True)

if rank == 0:
    # Only rank 1 has seen this sentence.
    prompt = tokenizer("Our ferry leaves", return_tensors="pt").to(device)
    words = model.eval().generate(**prompt, max_new_tokens=7, pad_token_id=tokenizer.eos_token_id)
    print(tokenizer.decode(words[0]))
dist.destroy_process_group()
