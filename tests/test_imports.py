import graphlib

import grimp


def test_no_modules_import_each_other():
    """Imports within functions and for types count too. `lint-imports` holds the layers."""
    graph = grimp.build_graph("streamer", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "streamer.runners.oneshot.traces" in imports["streamer.runners.once"]
    graphlib.TopologicalSorter(imports).prepare()  # raises CycleError, with the cycle
