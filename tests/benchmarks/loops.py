"""The share of the stay set that is proved for maps, held inputs, disturbances, obstacles and flat equilibria."""

from functools import partial
from pathlib import Path
from statistics import median

import neural_lyapunov as nl
from tests.benchmarks.timing import CONDITIONS, timed
from tests.support.loop_judging import LoopJudge

COLUMNS = ["problem", "stay set", "median share", "least share", "attractor", "median seconds", "false points"]
NAMED = "discrete_obstacle two_machine_obstacles sampled_pendulum varying_van_der_pol gusty_pendulum flat_cubic"


def loops(path, options):
    problem = nl.read_problem(path)
    system, domain = problem.system, problem.domain
    runs = [timed(partial(nl.find_roa, system, domain, seed=seed, device=options.device)) for seed in options.seeds]
    stay = LoopJudge(system, domain, runs[0][0].V).stay_volume(2**13 if system.disturbances else 2**15)
    shares = [region.volume() / stay for region, _ in runs]
    false_points = sum(LoopJudge(system, domain, region.V).false_points(region) for region, _ in runs)
    attractor = "" if (small := runs[0][0].attractor) is None else f"{small.volume():.3g}"
    seconds = median(time for _, time in runs)
    return [
        f"{stay:.4g}",
        f"{median(shares):.1%}",
        f"{min(shares):.1%}",
        attractor,
        f"{seconds:.1f}",
        str(false_points),
    ]


CASES = {f"{name}.toml": partial(loops, CONDITIONS / f"{name}.toml") for name in NAMED.split()}
CASES |= {
    f"untuned/{path.name}": partial(loops, path) for path in sorted((Path(__file__).parent / "untuned").glob("*.toml"))
}
