"""The example models as PyTorch modules, under the published checkpoints' names."""

import math

import torch
from torch import nn


class BasicBlock(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Identity()
        if stride > 1:
            projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2d(outputs))

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class ResNet(nn.Sequential):
    def __init__(self, config):
        super().__init__()
        inputs = config.width
        self.conv1 = nn.Conv2d(3, inputs, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(inputs)
        self.act1 = nn.ReLU()
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        for stage, count in enumerate(config.layers):
            outputs = config.width << stage
            blocks = [BasicBlock(outputs if i else inputs, outputs) for i in range(count)]
            self.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))
            inputs = outputs
        self.global_pool = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.fc = nn.Linear(inputs, config.num_classes)

    def loss(self, images, labels):
        return nn.functional.cross_entropy(self(images), labels.long())


class Conv1D(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(inputs, outputs))
        self.bias = nn.Parameter(torch.empty(outputs))

    def forward(self, x):
        return x @ self.weight + self.bias


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.ln_1, self.ln_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = nn.ModuleDict({"c_attn": Conv1D(width, 3 * width)})
        self.attn.c_proj = Conv1D(width, width)
        self.mlp = nn.Sequential()
        self.mlp.c_fc = Conv1D(width, 4 * width)
        self.mlp.act = nn.GELU("tanh")
        self.mlp.c_proj = Conv1D(4 * width, width)

    def forward(self, x):
        q, k, v = self.attn.c_attn(self.ln_1(x)).unflatten(2, (3, self.heads, -1)).unbind(2)
        scores = torch.einsum("bqhd,bkhd->bhqk", q, k) / math.sqrt(q.size(-1))
        future = torch.ones_like(scores, dtype=torch.bool).triu(1)
        weights = scores.masked_fill(future, -math.inf).softmax(-1)
        x = x + self.attn.c_proj(torch.einsum("bhqk,bkhd->bqhd", weights, v).flatten(2))
        return x + self.mlp(self.ln_2(x))


class GPT2(nn.Module):
    """Without dropout."""

    def __init__(self, config):
        super().__init__()
        self.transformer = body = nn.Module()
        body.wte = nn.Embedding(config.vocab_size, config.n_embd)
        body.wpe = nn.Embedding(config.n_positions, config.n_embd)
        body.h = nn.Sequential(
            *(Block(config.n_embd, config.n_head) for _ in range(config.n_layer))
        )
        body.ln_f = nn.LayerNorm(config.n_embd)

    def forward(self, ids):
        body = self.transformer
        x = body.wte(ids) + body.wpe.weight[: ids.size(1)]
        return body.ln_f(body.h(x)) @ body.wte.weight.T

    def loss(self, ids):
        logits = self(ids)[:, :-1].flatten(0, 1)
        return nn.functional.cross_entropy(logits, ids[:, 1:].flatten().long())
