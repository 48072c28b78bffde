"""The shape of the package."""

from collections import Counter
from graphlib import TopologicalSorter

import pytest


@pytest.fixture(scope="module")
def graph():
    """Imports inside functions and for type checking count too."""
    return pytest.importorskip("grimp").build_graph("homm", cache_dir=None)


def test_no_files_import_each_other_in_a_circle(graph):
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(TopologicalSorter(imports).static_order()) == graph.modules


def test_no_module_name_is_used_four_times(graph):
    assert max(Counter(module.rpartition(".")[2] for module in graph.modules).values()) < 4
