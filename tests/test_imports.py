"""The floors and the rooms are import-linter's to hold. This adds that no module imports itself by way of others."""

from graphlib import TopologicalSorter

import grimp


def test_there_is_no_import_circle():
    graph = grimp.build_graph("fabriclab", cache_dir=None)  # with imports for typing, and those inside functions
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # raises an error that names any circle
    assert order.index("fabriclab.core.model") < order.index("fabriclab.mesh.steady")
