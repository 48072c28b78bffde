"""Homoiconic meta-mapping: do a task you have no data for by transforming one you know."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from homm.api.model import Model as Model
    from homm.api.tasks import Mapping as Mapping
    from homm.api.tasks import Task as Task
    from homm.api.tasks import Tasks as Tasks
    from homm.domains.base import Curriculum as Curriculum
    from homm.domains.base import Domain as Domain
    from homm.domains.cards import Cards as Cards
    from homm.domains.classes import classes as classes
    from homm.domains.classes import images as images
    from homm.domains.polynomials import Polynomials as Polynomials
    from homm.domains.sinusoids import Sinusoids as Sinusoids
    from homm.episodes import Signature as Signature
    from homm.errors import HommError as HommError
    from homm.fewshot.model import FewShotModel as FewShotModel
    from homm.fewshot.tasks import FewShotTask as FewShotTask
    from homm.fewshot.tasks import FewShotTasks as FewShotTasks
    from homm.folders.fitting import fit_images as fit_images
    from homm.front import load as load
    from homm.front import train as train
    from homm.standalone import OptimiserModel as OptimiserModel
    from homm.standalone import PolicyModel as PolicyModel
    from homm.tables.fitting import fit_table as fit_table
    from homm.tables.model import TableModel as TableModel
    from homm.tables.sample import sample_table as sample_table

__version__ = "0.2.0"

# Names are imported on first use, so that `homm --help` does not wait for PyTorch.
_HOMES = {
    "train": "front",
    "load": "front",
    "classes": "domains.classes",
    "images": "domains.classes",
    "fit_images": "folders.fitting",
    "FewShotModel": "fewshot.model",
    "FewShotTask": "fewshot.tasks",
    "FewShotTasks": "fewshot.tasks",
    "PolicyModel": "standalone",
    "OptimiserModel": "standalone",
    "Sinusoids": "domains.sinusoids",
    "fit_table": "tables.fitting",
    "sample_table": "tables.sample",
    "TableModel": "tables.model",
    "Model": "api.model",
    "Task": "api.tasks",
    "Tasks": "api.tasks",
    "Mapping": "api.tasks",
    "Domain": "domains.base",
    "Curriculum": "domains.base",
    "Signature": "episodes",
    "Polynomials": "domains.polynomials",
    "Cards": "domains.cards",
    "HommError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'homm' has no attribute {name!r}")
    return getattr(import_module(f"homm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
