import copy
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.func import functional_call

import homm
from homm.data.episodes import Episodes, Rows
from homm.nn.conv4 import Conv4
from homm.nn.grouped import convolve

RATE = 0.1


def maml(backbone, shape, goal, **changes):
    same = {"inner_steps": 2, "inner_rate": RATE, "head_rate": RATE, "shared_head": False}
    return homm.build("maml", shape, **goal, backbone=backbone, **(same | changes)).double()


@pytest.mark.parametrize("first_order", [False, True])
def test_gradients_match_the_closed_form(first_order):
    torch.manual_seed(0)
    learner = maml(nn.Identity(), (3,), {"outputs": 1}, inner_steps=1, first_order=first_order)
    x, y = torch.randn(2, 4, 6, 3).double(), torch.randn(2, 4, 6, 1).double()
    learner.task_losses(Episodes(Rows(x[0], y[0]), Rows(x[1], y[1]))).sum().backward()

    (shown, asked), start = (
        nn.functional.pad(x, (0, 1), value=1),
        torch.cat([learner.head.weight[0], learner.head.bias]),
    )
    adapted = start[:, None] - RATE * shown.mT @ (shown @ start[:, None] - y[0]) / 3
    slope = asked.mT @ (asked @ adapted - y[1]) / 3
    expected = slope if first_order else (torch.eye(4) - RATE * shown.mT @ shown / 3) @ slope
    torch.testing.assert_close(torch.cat([learner.head.weight.grad[0], learner.head.bias.grad]), expected.sum(0)[:, 0])


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layer = kind(4, 4, batch_first=True)

    def forward(self, x):
        return self.layer(x)[0][:, -1]


def half_frozen():
    return nn.Sequential(nn.Linear(4, 4).requires_grad_(False), nn.Tanh(), nn.Linear(4, 2))


BACKBONES = {
    "lstm": lambda: Recurrent(nn.LSTM),
    "gru": lambda: Recurrent(nn.GRU),
    "attention": lambda: nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, batch_first=True),
    "half frozen": half_frozen,
    "frozen": lambda: half_frozen().requires_grad_(False),
    "batch norm": lambda: nn.Sequential(nn.Conv1d(3, 2, 1), nn.BatchNorm1d(2), nn.Tanh()),
}


def plain_loss(learner, examples, queries, forward):
    """Two steps on one task, written in the usual way."""
    weights = {name: p for name, p in learner.encoder.backbone.named_parameters() if p.requires_grad}
    weights |= {"W": learner.head.weight, "b": learner.head.bias}

    def loss(rows):
        features = forward({name: own for name, own in weights.items() if name not in "Wb"}, rows.x).flatten(1)
        return nn.functional.cross_entropy(features @ weights["W"].T + weights["b"], rows.y)

    for _ in range(2):
        slopes = torch.autograd.grad(loss(examples), list(weights.values()), create_graph=True)
        weights = {name: own - RATE * slope for (name, own), slope in zip(weights.items(), slopes, strict=True)}
    return loss(queries)


def assert_same_meta_gradient(learner, shape, forward):
    x, y = torch.randn(2, 3, 4, *shape).double(), torch.eye(2).repeat(2, 3, 2, 1).double()
    episodes, trained = Episodes(Rows(x[0], y[0]), Rows(x[1], y[1])), [learner.head.weight, learner.head.bias]
    trained += [p for p in learner.encoder.parameters() if p.requires_grad]
    ours = torch.autograd.grad(learner.task_losses(episodes).sum(), trained)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        looped = sum(plain_loss(learner, episodes.examples[i], episodes.queries[i], forward) for i in range(3))
    torch.testing.assert_close(ours, torch.autograd.grad(looped, trained))


@pytest.mark.parametrize("name", BACKBONES)
def test_any_backbone_works_at_second_order(name, rng):
    torch.manual_seed(0)
    learner = maml(BACKBONES[name](), (3, 4), {"classes": 2})
    reference = copy.deepcopy(learner.encoder.backbone).eval()
    assert_same_meta_gradient(learner, (3, 4), lambda weights, x: functional_call(reference, weights, (x,)))

    x = rng.normal(size=(30, 3, 4))
    data = homm.classes(x, np.arange(30) % 6)
    model = homm.train(data, "maml", backbone=BACKBONES[name](), backbone_steps=2, steps=2, progress=False)
    assert np.isfinite(model.adapt(x[:3], list("abc")).predict_proba(x)).all()


def stock_conv4(ours, weights, x, training):
    """Convolution, batch norm, ReLU and pooling, in the usual order."""
    for index, block in enumerate(ours.blocks):
        weight, scale, bias = (weights[f"blocks.{index}.{name}"] for name in ("weight", "norm.weight", "norm.bias"))
        x = nn.functional.conv2d(x, weight, None, block.stride, 1)
        x = nn.functional.batch_norm(x, block.norm.running_mean, block.norm.running_var, scale, bias, training).relu()
        x = x if ours.strided else nn.functional.max_pool2d(x, 2)
    return x.mean(dim=(2, 3), keepdim=True) if ours.strided else x


def shaken(channels, strided):
    torch.manual_seed(0)
    network = Conv4(channels, 6, strided)
    for block in network.blocks:
        for part in (block.norm.weight.data, block.norm.bias.data, block.norm.running_mean):
            part.normal_(0.2, 0.5)
    return network


@pytest.mark.parametrize("strided", [False, True])
@pytest.mark.parametrize("transductive", [False, True])
def test_conv4_for_all_tasks_at_once_is_conv4_for_each(strided, transductive):
    learner = maml(shaken(1, strided), (1, 18, 18), {"classes": 2}, transductive=transductive)
    reference = copy.deepcopy(learner.encoder.backbone)
    assert_same_meta_gradient(learner, (1, 18, 18), lambda weights, x: stock_conv4(reference, weights, x, transductive))


@pytest.mark.parametrize("strided", [False, True])
@pytest.mark.parametrize("training", [False, True])
def test_conv4_is_the_usual_function(strided, training, monkeypatch):
    monkeypatch.setattr("homm.nn.conv4.CHUNK_PIXELS", 1000)
    ours = shaken(3, strided).double().train(training)
    reference, x = copy.deepcopy(ours), torch.randn(7, 3, 21, 21).double() + 1
    outputs = ours(x), stock_conv4(reference, dict(reference.named_parameters()), x, training)
    torch.testing.assert_close(*outputs)
    for output in outputs:
        output.square().sum().backward()
    torch.testing.assert_close(*([p.grad for p in own.parameters()] for own in (ours, reference)))
    torch.testing.assert_close(ours.blocks[0].norm.running_var, reference.blocks[0].norm.running_var)


def test_the_grouped_convolutions_second_derivatives():
    torch.manual_seed(0)
    x, weight = (
        torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in ((1, 4, 4, 3), (2, 1, 2, 3, 3))
    )
    assert torch.autograd.gradgradcheck(lambda x, weight: convolve(x, weight, 2), (x, weight))


def test_threads_that_share_a_users_backbone_each_get_their_own_weights(rng):
    x = rng.normal(size=(30, 3, 4))
    data, kernels = homm.classes(x, np.arange(30) % 6), torch.backends.mha.get_fastpath_enabled()
    model = homm.train(data, "maml", backbone=BACKBONES["attention"](), backbone_steps=1, steps=1, progress=False)

    def answers(first):
        return model.adapt(x[first : first + 3], list("abc")).predict_proba(x)

    expected, before = list(map(answers, range(12))), list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose(list(pool.map(answers, range(12))), expected, atol=1e-5)
    assert warnings.filters == before and torch.backends.mha.get_fastpath_enabled() == kernels
