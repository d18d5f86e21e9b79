"""No modules import each other in a circle, not even inside a function or for types."""

from graphlib import CycleError, TopologicalSorter

import grimp
import pytest


def circle_in(*packages):
    graph = grimp.build_graph(*packages, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        return error.args[1]
    return []


def test_the_packages_have_no_circle():
    assert circle_in("gpuskin", "gpuskin_kernels") == []


@pytest.mark.parametrize("block", ["if TYPE_CHECKING:", "def later():"])
def test_a_hidden_circle_is_found(tmp_path, monkeypatch, block):
    (package := tmp_path / "circular").mkdir()
    (package / "__init__.py").touch()
    (package / "a.py").write_text("from circular.b import B")
    (package / "b.py").write_text(f"{block}\n    from circular.a import A")
    monkeypatch.syspath_prepend(tmp_path)
    assert set(circle_in("circular")) == {"circular.a", "circular.b"}
