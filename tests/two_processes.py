"""Run by torchrun: prints how far each learner's gradient, shared between processes, is from one process's."""

import copy
import json

import numpy as np
import torch
from glyphs import REGRESSORS, VARIANTS, training_glyphs

import homm
from homm import processes
from homm.api.train import prepare
from homm.domains import bandits
from homm.domains.problems import Networks
from homm.fewshot.training import for_classes, for_domain
from homm.learners.optimisation.learned_optimiser import LearnedOptimiser
from homm.networks import seeded
from homm.standalone import POLICIES


def cases():
    rng, few = np.random.default_rng(0), {"width": 8, "mixed_precision": False, "tasks_per_step": 5}
    for variant, (name, own) in VARIANTS.items():
        joint = {"backbone_steps": 0, "steps": 1, "inputs_per_step": 33}
        trainee = for_classes(training_glyphs(), name, 0, changes=few | joint | own)
        yield variant, trainee.network.learner, trainee.batches(0, rng), "episodes"
    for backbone in ("conv4", "resnet12"):
        trainee = for_classes(training_glyphs(), "protonet", 0, backbone, changes=few | {"backbone_ways": 11})
        yield backbone, trainee.network.learner, trainee.batches(0, rng), "backbone"
    for name in REGRESSORS:
        trainee = for_domain(homm.Sinusoids(), name, 0, changes=few)
        yield f"{name} regression", trainee.network.learner, trainee.batches(0, rng), "episodes"
    for domain, preset in (
        (homm.Polynomials(9), "default"),
        (homm.Polynomials(9), "compact"),
        (homm.Cards(), "default"),
    ):
        learner, batches, _ = prepare(domain, preset, 0)
        yield f"{preset} {type(domain).__name__}", learner, batches(0, rng), "training"
    with seeded(0):
        for name, kind in POLICIES.items():
            yield f"{name} policy", kind(kind.defaults.changed({"pulls": 6})), bandits.draw(7, 5, 6, rng), "training"
        yield (
            "optimiser",
            LearnedOptimiser(LearnedOptimiser.defaults.changed({"horizon": 3})),
            Networks.draw(3, rng),
            "",
        )


def gradient_and_statistics(learner, batch, stage):
    learner = copy.deepcopy(learner).train()
    sum(learner.losses(batch, stage).values()).backward()
    processes.average_gradients(learner.parameters())
    gradients = [p.grad.flatten() for p in learner.parameters() if p.grad is not None]
    running = [own for name, own in learner.named_buffers() if "running" in name]
    return torch.cat(gradients), torch.cat([torch.ones(1), *running])


processes.join(torch.device("cpu"))
joins, total, report = [], processes.total, {}
processes.total = lambda part: joins.append(part.requires_grad) or total(part)
for name, *case in cases():
    alone = gradient_and_statistics(*case)
    joins.clear()
    with processes.together():
        shared = gradient_and_statistics(*case)
    distance = max(float((one - other).norm() / one.norm()) for one, other in zip(alone, shared, strict=True))
    report[name] = {"distance": distance, "split": any(joins)}
if processes.rank() == 1:
    print(json.dumps(report))
