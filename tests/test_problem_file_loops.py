"""Problem files with maps, controllers, disturbances and sets, and how their problems print."""

import pickle

import numpy as np
import pytest

import neural_lyapunov as nl

DOMAIN = "[domain]\nx = [-2, 2]\ny = [-3, 3]\n"
FLOW = '[dynamics]\nx = "-x"\ny = "-y"\n' + DOMAIN
MAP = '[update]\nx = "x/2"\ny = "w*y"\n[disturbances]\nw = [0.1, "1/2"]\n' + DOMAIN
PLANT = '[dynamics]\nx = "x + push"\ny = "v - y"\n[definitions]\npush = "2*u"\n' + DOMAIN
INPUTS = "[inputs]\nu = [-1, 0.5]\nv = [-0.25, inf]\n"
LOOP = PLANT + INPUTS + '[parameters]\nk = 2\n[controller]\nv = "x"\nu = "-k*x"\n'


@pytest.fixture
def read(tmp_path):
    def read(text, parameters=None):
        (tmp_path / "problem.toml").write_text(text, "utf-8")
        return nl.read_problem(tmp_path / "problem.toml", parameters)

    return read


def test_update_states_a_map_and_its_conditions_print_as_differences(read):
    problem = read(MAP + '[decrease]\nkind = "ExponentialStability"\nk = 0.1\n[include]\nnear = "x^2 <= 1"\n')
    assert problem.system.dt is True and list(problem.system.disturbances.values()) == [(0.1, 0.5)]
    assert problem.system([1, 1]) == pytest.approx([0.5, 0.3])
    text, latex = repr(problem), problem._repr_latex_()
    for line in ["x⁺ = x/2", "w from 0.1 to 0.5 (a disturbance", "V(x⁺) − V(x) + 0.1·V(x) ≤ 0", "Include: "]:
        assert line in text
    assert "V̇" not in text and r"\dot" not in latex and "V(x^+) - V(x) + 0.1 V(x)" in latex and "{x}^+ =" in latex
    assert "(V(x⁺) − V(x))" in repr(read(MAP))  # as a factor, in the default condition
    assert "V̇(x) = ∇V(x)·ẋ" in repr(read(FLOW))


def test_each_input_is_clipped_to_its_limits(read):
    system = read(LOOP + "[fixed_point]\nu = 0\n").system
    assert system([[0.1, 0], [2, 1], [-2, 0]]) == pytest.approx(np.array([[-0.3, 0.1], [0, 1], [-1, -0.25]]))
    assert not system.discrete and read(LOOP, {"k": 3}).system([0.1, 0]) == pytest.approx([-0.5, 0.1])
    stepped = read(LOOP.replace("dynamics", "update").replace("k = 2", "k = 0.5\nsample_time = 1")).system
    assert stepped.dt is True and stepped([2, 1]).tolist() == [0, 1]


def test_sample_time_holds_the_inputs(read):
    problem = read('sample_time = "1/10"\n' + LOOP)
    grown = np.exp(0.1)
    assert nl.simulate(problem.system, [0.1, 0], 0.1).final[0] == pytest.approx(0.1 * grown - 0.4 * (grown - 1))
    assert all(part in repr(problem) for part in ["dx/dt = ", "2·u1", "u2 = max(", "Sample time: 0.1", "V(x⁺) − V(x)"])


def test_avoid_is_cut_from_the_domain_and_include_is_a_union(read):
    text = FLOW + '[parameters]\nr = 0.5\n[avoid]\ndisc = "(x − 1)² + y² ≤ r²"\nwall = "-1 < x < -0.5 and y ≥ 1"\n'
    text += '[include]\nlow = "y <= -2"\nright = "x >= 1.2"\n'
    x, y = (points := np.random.default_rng(0).uniform([-2, -3], [2, 3], (2000, 2))).T
    for problem, r in [(read(text), 0.5), (pickle.loads(pickle.dumps(read(text, {"r": 0.8}))), 0.8)]:
        free = ((x - 1) ** 2 + y**2 > r**2) & ~((x > -1) & (x < -0.5) & (y >= 1))
        assert (problem.domain.contains(points) == free).all()
        assert (problem.include.contains(points) == (free & ((y <= -2) | (x >= 1.2)))).all()
    assert read(FLOW).include is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FLOW + '[update]\nx = "x"\n', "Keep one"),
        ("[update]\n" + DOMAIN, r"\[update\] is missing or empty"),
        ("sample_time = 0.1\n" + FLOW, r"needs \[inputs\] and \[controller\]"),
        ("sample_time = 0.1\n" + MAP, "states a map"),
        ("sample_time = 0\n" + LOOP, "sample_time: the value must"),
        ("sample_time = true\n" + LOOP, "sample_time: expected a number"),
        (LOOP + "sample_time = 0.1\n", r"stands below \[controller\]"),
        (LOOP.replace("k = 2", "k = 2\nsample_time = 0.1"), r"stands below \[parameters\]"),
        (PLANT + INPUTS, "learn_controller"),
        (FLOW + '[controller]\nu = "x"\n', r"needs \[inputs\]"),
        (LOOP.replace('v = "x"\n', ""), "no formula for v"),
        (LOOP + 'z = "x"\n', "there is no input 'z'"),
        (LOOP.replace('v = "x"', 'v = "push"'), r"\[controller\] v: it uses the input u"),
        (LOOP.replace("[-1, 0.5]", "1"), r"\[inputs\] u: expected \[low, high\]"),
        (LOOP + "[fixed_point]\nu = 2\n", "outside the input's limits"),
        (LOOP + '[decrease]\nkind = "AsymptoticStability"\nstrength = "u^2"\n', "cannot use the input u"),
        ("sample_time = 0.1\n" + LOOP.replace('"x"', '"w"') + "[disturbances]\nw = [-1, 1]\n", "must not read"),
        (LOOP + "[disturbances]\nk = [0, 1]\n", r"already a name in \[parameters\]"),
        (FLOW + "[disturbances]\nw = 0.2\n", r"\[disturbances\] w: expected \[low, high\]"),
        (MAP + "[meta]\nsigma = { w = 0.1 }\n", "there is no parameter 'w'"),
        (FLOW + '[avoid]\nit = "x <= 1"\n', r"\[avoid\] it: it holds at the fixed point"),
        (FLOW + '[avoid]\nit = "x - 1"\n', "expected an inequality"),
        (FLOW + '[avoid]\nit = "x == 1"\n', "expected an inequality"),
        (FLOW + '[avoid]\nit = "x > 1 or y > 1"\n', "a line of its own"),
        (FLOW + '[avoid]\nit = "(x > 1) & (y > 1)"\n', "joined by 'and'"),
        (FLOW + "[avoid]\nx = [1, 2]\n", "an inequality in quotes"),
        (FLOW + '[avoid]\nit = "1 > 2"\n', "must mention a state"),
        (MAP + '[avoid]\nit = "x > 1 + w"\n', "w has no single value"),
        (FLOW + '[include]\nit = "z > 1"\n', r"\[include\] it: .*'z' is not defined"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_misuse_is_named(read, text, message):
    with pytest.raises(nl.FileFormatError, match=message):
        read(text)
