"""`homm.train` and `homm.load`, which hand each job to the kind of model that it calls for."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from homm.domains.base import Domain
from homm.episodes import Signature
from homm.errors import InputError, RunError
from homm.runs.folder import Location, read_settings
from homm.training.loop import checked_seed
from homm.training.workplace import running, working, workplace

if TYPE_CHECKING:
    from torch import nn

    from homm.domains.classes import Labelled


def train(
    domain: Domain | Labelled | Location,
    learner: str = "homm",
    preset: str = "default",
    seed: int = 0,
    out: Location | None = None,
    *,
    backbone: nn.Module | str | None = None,
    start: Location | None = None,
    overwrite: bool = False,
    resume: bool = False,
    device: str | None = None,
    tensorboard: Location | None = None,
    progress: bool = True,
    **settings: Any,
) -> Any:
    """Meta-train a learner, and write the run to `out` if given.

    Args:
        domain: A `Domain`; "polynomials", "cards" or "sinusoids"; what `homm.images` or `homm.classes` gives;
            or a folder or a zip of images.
        learner: "homm", or one of the few-shot learners.
        preset: For HoMM on a domain, "default", "compact" or "paper".
        seed: Decides the first weights and every batch.
        out: The run folder.
        backbone: For a few-shot learner, a module, a built-in backbone's name or a Hugging Face model's.
        start: A few-shot run whose backbone to start from.
        overwrite: Replace the run that `out` holds.
        resume: Continue the unfinished run that `out` holds.
        device: "cpu", "cuda" or "cuda:N". By default, CUDA if there is one.
        tensorboard: A folder for TensorBoard's logs.
        progress: Show a progress bar.
        **settings: Changes to the learner's settings, as in `steps=500`.

    Returns:
        A `Model` for HoMM on a domain, and otherwise a `FewShotModel`.
    """
    from homm.api.saving import write_run
    from homm.api.train import train_homm
    from homm.fewshot import training

    seed = checked_seed(seed)
    with running(out, overwrite, resume, device, tensorboard) as folder:
        data = _data(domain, seed, backbone, start)
        if isinstance(data, Domain) and (start is not None or (learner == "homm" and backbone is not None)):
            raise InputError("start= is for classification, and HoMM takes its encoder from the domain, not backbone=.")
        if isinstance(data, Domain) and learner == "homm":
            model = train_homm(data, preset, seed, progress, **settings)
            if folder is not None:
                write_run(model, folder)
            return model
        if preset != "default":
            raise InputError(f"The few-shot learners have only the default preset; got {preset!r}.")
        if isinstance(data, Domain):
            few_shot = training.for_domain(data, learner, seed, backbone, settings).train(progress)
        else:
            few_shot = training.for_classes(data, learner, seed, backbone, start, settings).train(progress)
        if folder is not None:
            few_shot.write_run(folder)
        return few_shot


def load(
    path: Location, domain: Domain | None = None, backbone: nn.Module | str | None = None, device: str | None = None
) -> Any:
    """The model in a run folder, whatever wrote it. No code in the folder is run.

    Args:
        path: The run folder.
        domain: The domain that it was trained on, if that has an encoder or a decoder of its own.
        backbone: The module that it was trained with, if that was your own. It is copied, and not changed.
        device: "cpu", "cuda" or "cuda:N". By default, CUDA if there is one.
    """
    folder = Path(path).expanduser()
    saved = read_settings(folder)
    if "learner" not in saved:
        runs = ", ".join(str(run) for run in sorted(folder.glob("seed-*")))
        raise RunError(
            f"{folder} holds several models. Load one of {runs}." if runs else f"{folder} holds scores only."
        )
    with working(device=str(device) if device else workplace().device):
        if "table" in saved:
            from homm.tables.saving import load_table

            return load_table(folder, saved)
        if "form" in saved:
            from homm.fewshot.saving import load_model as load_few_shot

            return load_few_shot(folder, saved, backbone)
        if "standalone" in saved:
            from homm.standalone import load_standalone

            return load_standalone(folder, saved)
        from homm.api.saving import load_model

        return load_model(folder, saved, domain)


def _data(domain: Any, seed: int, backbone: nn.Module | str | None, start: Location | None) -> Domain | Labelled:
    from homm.domains.cards import Cards
    from homm.domains.classes import Labelled
    from homm.domains.polynomials import Polynomials
    from homm.domains.sinusoids import Sinusoids
    from homm.fewshot.training import images_for

    if isinstance(domain, str) and domain in ("polynomials", "cards", "sinusoids"):
        return Cards() if domain == "cards" else Sinusoids(seed) if domain == "sinusoids" else Polynomials(seed=seed)
    if isinstance(domain, str | PathLike) and Path(domain).expanduser().exists():
        return images_for(domain, backbone, start)
    if not isinstance(domain, Domain | Labelled):
        raise InputError(
            "The domain must be 'polynomials', 'cards', 'sinusoids', an instance of homm.Domain, what homm.images or "
            f"homm.classes gives, or a folder or a zip that exists; got {repr(domain)[:200]}."
        )
    if isinstance(domain, Domain) and not isinstance(getattr(domain, "signature", None), Signature):
        raise InputError(f"{type(domain).__name__} needs a signature, as in `signature = homm.Signature(inputs=1)`.")
    return domain
