"""The suites, by name. Each is a function of a ``Bench`` that says who runs which job."""

from benchmarks.suites import grid, limits, papers, workloads

SUITES = {
    suite.__name__.replace("_", "-"): suite
    for suite in (
        workloads.headline,
        workloads.real_data,
        workloads.user_files,
        workloads.in_memory,
        workloads.cluster,
        papers.paper,
        papers.kernel,
        grid.grid,
        grid.held_out,
        grid.faces,
        grid.planner,
        limits.start_up,
        limits.scaling,
        limits.huge,
    )
}
