"""Times homm beside learn2learn, higher, TorchOpt, easyfsl and plain vmap, and checks that they agree.

The peers get an environment of their own. learn2learn's C files predate Python 3.11, and it asks for an
old NumPy that these parts of it do not need:

    python -m venv peers && . peers/bin/activate && pip install -r benchmarks/peers.txt -e .
    pip download --no-deps --no-build-isolation learn2learn==0.2.0 && tar xf learn2learn-0.2.0.tar.gz
    cython -3 learn2learn-0.2.0/learn2learn/data/*.pyx
    pip install --no-build-isolation ./learn2learn-0.2.0 && pip install 'numpy>=2'
    HOMM_DATA=... python benchmarks/peers.py

Every contestant starts from the same weights and gets the same episodes, and is timed in float32. Agreement
is checked in float64, where no rounding flips a ReLU. A step is the loss,
its gradient and Adam's update. The contestants take turns, and the median of each one's times is given.
"""

import copy
import os
import sys
import time
from functools import partial
from statistics import median
from unittest.mock import patch

import higher
import learn2learn
import numpy as np
import torch
import torchopt
from easyfsl.methods import PrototypicalNetworks
from easyfsl.samplers import TaskSampler
from easyfsl.utils import evaluate
from torch import nn
from torch.func import functional_call, grad, replace_all_batch_norm_modules_, vmap
from torch.nn import functional

import homm
from homm.data.episodes import Episodes, PooledEpisodes, Rows
from homm.data.sampling import draw
from homm.domains.sinusoids import Sinusoids
from homm.experiments.fewshot.omniglot import Omniglot
from homm.experiments.fewshot.photos import CifarFs
from homm.learners.fewshot import looked_up
from homm.models.preparing import prepare
from homm.models.scoring import accuracies, embed_used, guesses
from homm.nn.conv4 import Conv4
from homm.nn.dense import Dense
from homm.training.loop import take_step

TOLERANCE, QUERIES = 1e-6, 15
rng = np.random.default_rng(0)
torch.manual_seed(0)
train, test = Omniglot(data=f"{os.environ['HOMM_DATA']}/omniglot").splits()


def race(title, contestants, rounds):
    times = {name: [] for name in contestants}
    for _ in range(rounds + 1):
        for name, step in contestants.items():
            started = time.perf_counter()
            step()
            times[name].append(time.perf_counter() - started)
    medians = {name: 1000 * median(own[1:]) for name, own in times.items()}
    print(
        f"{title}: "
        + "; ".join(f"{name} {own:,.1f} ms ({own / medians['homm']:.1f}×)" for name, own in medians.items())
    )


def compared(module):
    """The weights that both sides have, in order. Batch norm cancels the bias of a peer's convolution."""
    layers = [one for one in module.modules() if isinstance(getattr(one, "weight", None), nn.Parameter)]
    convolutions = [one.weight for one in layers if one.weight.ndim == 4]
    return convolutions + [p for one in layers if one.weight.ndim < 4 for p in (one.weight, one.bias)]


def contest(title, learner, stage, batch, network, peers, rounds):
    """Each peer is a function that puts the gradient in its network, and returns the loss."""
    with torch.no_grad():
        for ours, theirs in zip(compared(learner), compared(network), strict=True):
            ours.copy_(theirs)
    exact, precise = (
        copy.deepcopy(learner.train()).double(),
        batch.each(lambda x: x.double() if x.is_floating_point() else x),
    )
    loss = sum(exact.losses(precise, stage.name).values())
    expected = torch.cat([own.flatten() for own in torch.autograd.grad(loss, compared(exact))])
    steps = {"homm": partial(take_step, learner, stage, batch, 0)}
    for name, backward in peers.items():
        if name != "easyfsl":  # its distances are not squared, so its gradient differs
            their_loss = backward(own := copy.deepcopy(network).double(), precise)
            distance = (torch.cat([p.grad.flatten() for p in compared(own)]) - expected).norm() / expected.norm()
            print(f"  {name}: loss differs by {abs(their_loss - loss):.0e}, gradient by {distance:.0e} of its length")
            # Under vmap, PyTorch's own batch norm has an inexact second derivative.
            assert abs(their_loss - loss) < TOLERANCE and (distance < TOLERANCE or name == "vmap")
        own = copy.deepcopy(network)
        optimiser = torch.optim.Adam(own.parameters(), 1e-5)
        steps[name] = lambda own=own, o=optimiser, backward=backward: (o.zero_grad(), backward(own, batch), o.step())
    race(title, steps, rounds)


def maml_contest(title, network, backbone, goal, batch, rate, rounds):
    def tensors(batch):
        episodes = looked_up(batch.episodes, batch.pool)
        return episodes.examples.x, episodes.examples.y, episodes.queries.x, episodes.queries.y

    error = functional.cross_entropy if "classes" in goal else functional.mse_loss

    def looped(adapted):
        def backward(network, batch):
            total = 0
            for x, y, asked, truth in zip(*tensors(batch), strict=True):
                (loss := adapted(network, x, y, lambda model: error(model(asked), truth)) / len(batch)).backward()  # noqa: B023
                total += loss.detach()
            return total

        return backward

    def with_learn2learn(network, x, y, score):
        model = learn2learn.algorithms.MAML(network, rate).clone()
        model.adapt(error(model(x), y))
        return score(model)

    def with_higher(network, x, y, score):
        inner = torch.optim.SGD(network.parameters(), rate)
        with higher.innerloop_ctx(network, inner, copy_initial_weights=False) as (model, optimiser):
            optimiser.step(error(model(x), y))
            return score(model)

    def with_torchopt(network, x, y, score):
        start = torchopt.extract_state_dict(network, by="reference", detach_buffers=True)
        torchopt.MetaSGD(network, rate).step(error(network(x), y))
        loss = score(network)
        torchopt.recover_state_dict(network, start)
        return loss

    def with_vmap(network, batch):
        weights = dict(replace_all_batch_norm_modules_(network).named_parameters())

        def loss(weights, x, y):
            return error(functional_call(network, weights, (x,)), y)

        def one(x, y, asked, truth):
            slopes = grad(loss)(weights, x, y)
            return loss({name: weights[name] - rate * slopes[name] for name in weights}, asked, truth)

        (total := vmap(one)(*tensors(batch)).mean()).backward()
        return total.detach()

    def with_exact_vmap(network, batch):
        with patch.object(nn.BatchNorm2d, "forward", written_out_norm):
            return with_vmap(network, batch)

    same = {"inner_steps": 1, "inner_rate": rate, "head_rate": rate, "transductive": True, "shared_head": False}
    settings = same | {"learning_rate": 1e-5, "backbone_share": 1.0}
    learner = homm.build("maml", batch.pool.shape[1:], **goal, backbone=backbone, **settings)
    peers = {"learn2learn": looped(with_learn2learn), "higher": looped(with_higher), "TorchOpt": looped(with_torchopt)}
    peers |= {"vmap": with_vmap, "vmap with batch norm written out": with_exact_vmap}
    contest(title, learner, learner.stages()[1], batch, network, peers, rounds)


def written_out_norm(norm, x):
    variance, mean = torch.var_mean(x, dim=(0, 2, 3), correction=0, keepdim=True)
    return (x - mean) * (variance + norm.eps).rsqrt() * norm.weight[:, None, None] + norm.bias[:, None, None]


def omniglot_batch(tasks, ways, queries):
    episodes = draw(train, tasks, ways, 1, queries, rng)
    shown, asked = episodes.examples.x, episodes.queries.x
    examples = Rows(torch.arange(shown.numel()).view_as(shown), episodes.examples.y)
    queries = Rows(shown.numel() + torch.arange(asked.numel()).view_as(asked), episodes.queries.y)
    return PooledEpisodes(Episodes(examples, queries), 1 - train.x[torch.cat([shown.flatten(), asked.flatten()])] / 255)


def stock_conv4(pool, channels=1):
    """learn2learn's, for every peer: the others ship none."""
    base = learn2learn.vision.models.ConvBase(channels=channels, max_pool=pool)
    return nn.Sequential(base, *([] if pool else [nn.AdaptiveAvgPool2d(1)]), nn.Flatten())


def sinusoids():
    x = rng.uniform(-5, 5, (25, 20))
    rows = Rows(
        torch.arange(x.size).view(x.shape), torch.tensor(Sinusoids.wave(Sinusoids.draw(25, rng), x)).float()[..., None]
    )
    batch = PooledEpisodes(Episodes(rows[:, :10], rows[:, 10:]), torch.tensor(x).float().view(-1, 1))
    network = nn.Sequential(nn.Linear(1, 40), nn.ReLU(), nn.Linear(40, 40), nn.ReLU(), nn.Linear(40, 1))
    maml_contest("MAML, 25 sinusoids", network, Dense(1, 40, 2), {"outputs": 1}, batch, 0.01, 100)


def maml():
    for pool, name in ((False, "strided"), (True, "pooled")):
        network, backbone = nn.Sequential(stock_conv4(pool), nn.Linear(64, 5)), Conv4(1, strided=not pool)
        title = f"MAML, 32 Omniglot tasks, {name} Conv-4"
        maml_contest(title, network, backbone, {"classes": 5}, omniglot_batch(32, 5, 1), 0.4, 9)


def protonet():
    batch = omniglot_batch(1, 120, 2)
    labels, truth = (own.y[0].argmax(-1) for own in (batch.episodes.examples, batch.episodes.queries))

    def with_learn2learn(network, batch):
        features = network(batch.pool)
        classifier = learn2learn.nn.PrototypicalClassifier(features[:120], labels)
        (loss := functional.cross_entropy(classifier(features[120:]), truth)).backward()
        return loss.detach()

    def with_easyfsl(network, batch):
        model = PrototypicalNetworks(network)
        model.process_support_set(batch.pool[:120], labels)
        functional.cross_entropy(model(batch.pool[120:]), truth).backward()

    learner = homm.build("protonet", (1, 28, 28), classes=5, backbone_learning_rate=1e-5)
    learner.prototype_log_scale.data.zero_()
    peers = {"learn2learn": with_learn2learn, "easyfsl": with_easyfsl}
    contest("ProtoNet, 120 classes × 3 images", learner, learner.stages()[0], batch, stock_conv4(True), peers, 15)


def evaluation():
    evaluation_race("Omniglot", test, ((5, 1), (5, 5), (20, 1)))
    evaluation_race("CIFAR", CifarFs(data=f"{os.environ['HOMM_DATA']}/cifar_fs_small").splits()[1], ((5, 1),))


def evaluation_race(name, data, shapes):
    """easyfsl is given its images already decoded and scaled."""
    training = prepare(data, "protonet", 0, changes={"normalise": False, "all_orientations": False})
    model, network = homm.Model(training.module, private=True), stock_conv4(True, data.x.shape[1])
    with torch.no_grad():
        for ours, theirs in zip(compared(model.learner), compared(network), strict=True):
            ours.copy_(theirs)
    classes = np.repeat(np.arange(len(data.counts)), data.counts).tolist()
    images = list(zip(model.learner.scaling(data.x), classes, strict=True))
    for ways, shots in shapes:
        episodes, scores = draw(data, 1000, ways, shots, QUERIES, rng), {}
        shown = episodes.examples.x.gather(1, episodes.examples.y.argmax(-1).argsort(stable=True))
        positions = torch.cat([own.view(1000, ways, -1) for own in (shown, episodes.queries.x)], dim=-1).flatten(1)
        sampler = TaskSampler.__new__(TaskSampler)  # only to collate; its constructor fails on this PyTorch
        sampler.n_way, sampler.n_shot, sampler.n_query = ways, shots, QUERIES
        loader = torch.utils.data.DataLoader(
            images, batch_sampler=positions.tolist(), collate_fn=sampler.episodic_collate_fn
        )

        def ours(episodes=episodes, scores=scores):
            features = embed_used(model, data.x, episodes)
            scores["homm"] = accuracies(guesses(model.learner, features, episodes), episodes).mean()

        def theirs(loader=loader, scores=scores):
            scores["easyfsl"] = 100 * evaluate(PrototypicalNetworks(network), loader, "cpu", use_tqdm=False)

        race(f"1,000 {name} episodes, {ways}-way {shots}-shot", {"homm": ours, "easyfsl": theirs}, 1)
        print(f"  accuracy, untrained: {scores}")
        assert abs(scores["homm"] - scores["easyfsl"]) < 0.05


print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads")
for part in (sinusoids, maml, protonet, evaluation):
    if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
        part()
