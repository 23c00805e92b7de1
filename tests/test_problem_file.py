"""Problem files: what they mean, how people save them, and what is wrong with them."""

import math
import pickle
import random
import time
from pathlib import Path

import numpy as np
import pytest
import sympy as sp

import neural_lyapunov as nl
from neural_lyapunov.systems.stability import as_flow, motion_jacobian

READY_MADE = sorted((Path(__file__).parents[1] / "conditions").glob("*.toml"))
PLAIN = """name = "Generator"
[dynamics]
a = "w"
w = "P - power - D*w"
[definitions]
power = "sin(a)"
[parameters]
P = 0.5
D = [0.25, "3/4"]
[fixed_point]
a = 0.5236
[domain]
w = [-2, 2]
a = ["-pi/2", 2]
"""
DECLARED = """[structure]
kind = "NeuralLyapunovStructure"
V = "(phi1 - phi1_0)^2 + phi2^2*(a - a_0)^2"
network_dim = 2
[minimization]
kind = "StrictlyPositiveDefinite"
C = "1/10"
rectifier = "softplus"
[decrease]
kind = "AsymptoticStability"
strength = "P*w^2"
[roa]
ρ = 2
sigmoid = "1/(1 + exp(-50*t))"
out_of_roa_penalty = "(V - rho + dVdt)/(1 + squared_distance)"
[meta]
sigma = { P = 0.1 }
"""
POINTS = np.random.default_rng(0).uniform(-1, 1, (7, 2))
RATES = np.c_[POINTS[:, 1], 0.5 - np.sin(POINTS[:, 0]) - 0.5 * POINTS[:, 1]]


@pytest.fixture
def read(tmp_path):
    def read(text, parameters=None):
        (tmp_path / "problem.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return nl.read_problem(tmp_path / "problem.toml", parameters)

    return read


@pytest.mark.parametrize("path", READY_MADE, ids=lambda path: path.stem)
def test_ready_made_files_have_a_stable_equilibrium(path):
    system = nl.read_problem(path).system
    np.testing.assert_allclose(system.motion(system.fixed_point), 0, atol=1e-14)
    slowest = np.linalg.eigvals(as_flow(system, motion_jacobian(system))).real.max()
    assert slowest == 0 if path.stem == "flat_cubic" else slowest < 0


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("-", "−"),
        PLAIN.replace(" = ", "\u00a0= ").replace('"w"', "“w”"),
        PLAIN.replace("[dynamics]", "# it's \"θ = −1\n[dynamics]"),
        *(PLAIN.replace("D", name) for name in ("I", "E", "N", "S", "gamma", "lambda", "θ", "sign", "t")),
        PLAIN.replace("D*", "µ*").replace("D", "μ"),
    ],
    ids=range(15),
)
def test_a_file_as_people_save_it(read, text):
    problem = read(text)
    np.testing.assert_allclose(problem.system(POINTS), RATES, atol=1e-15)
    assert problem.system.name == "Generator"
    assert list(problem.system.ranges.values()) == [(0.25, 0.75)]
    assert problem.system.fixed_point == pytest.approx([math.pi / 6, 0], abs=1e-15)
    assert (list(problem.domain.lower), list(problem.domain.upper)) == ([-math.pi / 2, -2], [2, 2])


def test_only_a_key_may_go_without_quotes(read):
    text = '[dynamics]\nθ\u00a0= "-μ*θ"\n[parameters]\nμ = 1\n[domain]\nradius = 1\n[meta]\nsigma.μ = 0.1\n'
    assert read(text).sigma == {"μ": 0.1}
    with pytest.raises(nl.FileFormatError, match=r"μ = π.*formulas in quotes"):
        read(text.replace("μ = 1", "μ = π"))


def test_declared_conditions_mean_what_they_say(read):
    problem = pickle.loads(pickle.dumps(read(PLAIN + DECLARED)))
    V, rate, x0 = np.linspace(1.9, 2.1, 7), np.linspace(1, -1, 7), problem.system.fixed_point
    distance, inside = ((POINTS - x0) ** 2).sum(1), 1 / (1 + np.exp(-50 * (2 - V)))
    expected = inside * np.maximum(0, rate + 0.5 * POINTS[:, 1] ** 2) + (1 - inside) * (V - 2 + rate) / (1 + distance)
    np.testing.assert_allclose(problem.spec.decrease_condition.residual(V, rate, POINTS, x0), expected, atol=1e-14)
    residual = problem.spec.minimization_condition.residual(V, POINTS, x0)
    np.testing.assert_allclose(residual, np.logaddexp(0, 0.1 * distance - V))
    assert float(problem.spec.structure.V(lambda x: 2 * x, np.array([3, 5]), np.array([1, 0]))) == 4**2 + 10**2 * 2**2
    assert (problem.sigma, problem.spec.reduction) == ({"P": 0.1}, "mean_square")


def test_tables_that_are_left_out_come_from_the_default(read):
    default, changed = read(PLAIN).spec, read(PLAIN + "[roa]\nrho = 3").spec
    assert (changed.rho, changed.reduction, changed.structure) == (3, default.reduction, default.structure)
    assert repr(changed.decrease_condition.cond) == repr(default.decrease_condition.cond)
    assert read(PLAIN + '[structure]\nkind = "NoAdditionalStructure"').spec.minimization_condition.checked


def test_overrides_move_the_fixed_point_and_its_ball(read):
    ball = PLAIN[: PLAIN.index("w = [")] + "radius = 1"
    problem = read(ball, {sp.Symbol("P"): "sin(1)", "D": (1, 2)})
    assert problem.system.fixed_point == pytest.approx([1, 0], abs=1e-12)
    assert problem.domain.center == pytest.approx([1, 0], abs=1e-12)
    assert list(problem.system.ranges.values()) == [(1, 2)]
    with pytest.raises(nl.LyapunovError, match="Did you mean 'P'"):
        read(PLAIN, {"p": 1})


def test_a_pole_does_not_cancel_through_definitions(read):
    text = (
        '[dynamics]\nx = "-x*b/a + c - c"\n[definitions]\na = "1 - x"\nb = "a"\nc = "log(x + 1)"\n[domain]\nradius = 2'
    )
    np.testing.assert_allclose(read(text).system([[1.0], [-1.5], [0.5]])[:, 0], [np.nan, np.nan, -0.5])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[parameters]", "[paramters]", "Did you mean 'parameters'"),
        ("[dynamics]", "[Dynamics]", "Did you mean 'dynamics'"),
        ("name =", "nmae =", "Did you mean 'name'"),
        ('"Generator"', "3", "name must be text"),
        ("- power", "- powr", r"\[dynamics\] w: at character 5.*Did you mean 'power'"),
        ('"sin(a)"', '"power"', r"\[definitions\] power:.*not defined"),
        ('a = "w"', "a = w", "line 3.*'a = w'.*in quotes"),
        ('a = "w"', 'a = "w"\na = "w"', "line 4.*once"),
        ('a = "w"', '"a\'" = "w"', "is no name"),
        ('a = "w"', "a = true", r"\[dynamics\] a: expected a formula"),
        ("P = 0.5", "P = nan", r"\[parameters\] P:.*finite"),
        ("P = 0.5", "P = 0.5\nw = 1", r"w is already a name in \[dynamics\]"),
        ("0.25,", "1,", r"\[parameters\] D:.*1 is above 0.75"),
        ("a = 0.5236", "b = 0.5236", r"\[fixed_point\]: there is no state 'b'"),
        ("w = [-2, 2]", "", r"\[domain\]: bounds are missing for w"),
        ("w = [-2, 2]", "w = [2, 2]", r"\[domain\]: lower must be below upper"),
        ("w = [-2, 2]", "w = 2", r"\[domain\] w: expected \[low, high\]"),
        ("w = [-2, 2]", "radius = 2", "only a radius"),
        ("w = [-2, 2]", "radus = 2", "Did you mean 'radius'"),
        ('"AsymptoticStability"', '"AsymptoticStabilty"', r"\[decrease\].*Did you mean 'AsymptoticStability'"),
        ('kind = "AsymptoticStability"', "", "kind = .* is missing"),
        ("strength =", "strenght =", "Did you mean 'strength'"),
        ('"AsymptoticStability"\nstrength = "P*w^2"', '"ExponentialStability"', "needs k"),
        ("-50*t", "-50*w", r"\[roa\] sigmoid:.*cannot use w"),
        ("P = 0.5", "P = 0.5\nrho = 1", "rho is an argument of this function"),
        ("network_dim = 2", "network_dim = 1e9", "whole number from 1 to"),
        ("network_dim = 2", "network_dim = 1", r"\[structure\] V:.*'phi2' is not defined"),
        ("ρ = 2", 'split = "false"', "true or false"),
        ("{ P = 0.1 }", "{ Q = 0.1 }", r"\[meta\] sigma: there is no parameter 'Q'"),
        ("{ P = 0.1 }", "{ P = -1 }", "at least 0"),
        ("sigma =", "sigmas =", "Did you mean 'sigma'"),
    ],
)
def test_a_mistake_is_named_with_its_place(read, old, new, message):
    with pytest.raises(nl.FileFormatError, match=f"problem.toml: .*{message}"):
        read((PLAIN + DECLARED).replace(old, new))


def test_a_wrong_fixed_point_is_an_equilibrium_error(read):
    with pytest.raises(nl.EquilibriumError, match=r"problem\.toml.*no equilibrium.*0\.523599"):
        read(PLAIN.replace("0.5236", "0.4"))


def test_files_that_cannot_be_read(read, tmp_path):
    for text, message in [("", "dynamics"), (PLAIN.encode("utf-16"), "UTF-8"), ("x1,x2\n1,2", "not TOML")]:
        with pytest.raises(nl.FileFormatError, match=message):
            read(text)
    for path in (tmp_path, tmp_path / "absent.toml"):
        with pytest.raises(nl.FileFormatError, match="cannot be read"):
            nl.read_problem(path)


@pytest.mark.parametrize(
    "text",
    [
        "# " + "x" * 10**6,
        "a = " + "[" * 50_000,
        "a" + ".a" * 50_000 + " = 1",
        '"a"' + '."a"' * 40_000 + " = 1",
        "a = " + "9" * 100_000,
        "a = " + "“" * 100_000,
        'a = "' + '\\"' * 90_000,
        PLAIN.replace("0.5\n", "0x" + "f" * 100_000 + "\n"),
        PLAIN.replace("power =", 'p0 = "a"\n' + "".join(f'p{i + 1} = "p{i}+p{i}"\n' for i in range(99)) + "power ="),
        "[domain]\nradius = 1\n[dynamics]\n" + "".join(f'x{i} = "0"\n' for i in range(5000)),
    ],
    ids=range(10),
)
def test_absurd_files_are_refused_at_once(read, text):
    start = time.process_time()
    with pytest.raises(nl.FileFormatError) as error:
        read(text)
    assert time.process_time() - start < 2
    assert len(str(error.value)) < 600


def test_damaged_files_give_a_problem_or_a_clear_error(read):
    source, accepted = random.Random(0), 0
    values = [
        "0",
        "-1",
        "1e308",
        "inf",
        "true",
        "[]",
        "[1]",
        "[[1, 2], 3]",
        "{}",
        "{ a = 1 }",
        '""',
        '"w"',
        "1979-05-27",
    ]
    for _ in range(400):
        lines = (PLAIN + DECLARED).splitlines()
        i = source.randrange(len(lines))
        at = source.randrange(len(lines[i]))
        lines[i] = source.choice(
            [
                "",
                source.choice(lines),
                f"[{lines[i]}]",
                f"{lines[i].split('=')[0]} = {source.choice(values)}",
                f"{lines[i].split('=')[0]} = {source.choice(values)}",
                lines[i][:at] + source.choice(["", *"\"'[=.−θ0\0"]) + lines[i][at + 1 :],
            ]
        )
        try:
            read("\n".join(lines))
            accepted += 1
        except (nl.FileFormatError, nl.EquilibriumError):
            pass
    assert 20 < accepted < 300
