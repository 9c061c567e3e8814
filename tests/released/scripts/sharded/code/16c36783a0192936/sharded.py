import torch
from layers import make_model
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import troupe

torch.distributed.init_process_group("gloo")
model = fully_shard(make_model(6), mesh=init_device_mesh("cpu", (torch.distributed.get_world_size(),)))
optimizer = torch.optim.Adam(model.parameters(), 0.05)
x = torch.randn(96, 4)
rows = TensorDataset(x, x.sum(1, keepdim=True).sin())
loader = DataLoader(rows, 4, sampler=DistributedSampler(rows))

state = {"model": model, "optimizer": optimizer}
for step, (inputs, targets) in troupe.steps(loader, state=state, max_steps=20, checkpoint_every=10):
    loss = (model(inputs) - targets).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    step.log(loss=loss)
