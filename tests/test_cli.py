"""The command line, as a user meets it."""

import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import neural_lyapunov as nl
from neural_lyapunov.cli import commands, main
from neural_lyapunov.cli.reports import describe_system

CONDITIONS = Path(__file__).parents[1] / "conditions"
COMMAND = [sys.executable, "-m", "neural_lyapunov"]
# Its region of attraction is |x| < √a.
CUBIC = 'name = "Cubic"\n[dynamics]\nx = "-a*x + x^3"\n[parameters]\na = 1\n[domain]\nx = [-2, 2]\n'
# Its whole domain is proved at once, with no training.
LINEAR = '[dynamics]\nx = "-a*x"\ny = "-y"\nz = "-z"\n[parameters]\na = 1\n[domain]\nradius = 1\n'
QUICK = ["--effort", "0.02"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("cubic.toml").write_text(CUBIC)
    Path("linear.toml").write_text(LINEAR)


@pytest.fixture
def cli(capsys):
    """The exit code, stdout (parsed, under --json) and stderr of a command."""

    def call(*words):
        code, (out, err) = main(list(map(str, words))), capsys.readouterr()
        return code, json.loads(out) if "--json" in words else out, err

    return call


@pytest.fixture
def searches(monkeypatch):
    """The keywords of each search. A quadratic's proof stands in for the training."""
    calls = []

    def find_roa(system, domain, **keywords):
        calls.append(keywords)
        return nl.certify(lambda x: x @ x, system, domain)

    monkeypatch.setattr(commands, "find_roa", find_roa)
    return calls


def test_run_proves_saves_and_draws_a_region_that_check_proves_again(cli):
    code, result, err = cli("run", "cubic.toml", *QUICK, "--json", "--save", "c.json", "--plot", "c.png", "a=9/4")
    assert (code, result["status"], result["interrupted"]) == (0, "proved", False)
    assert 2.9 < result["volume"] < 3.001 and result["parameters"] == {"a": 2.25} and "Cubic" in err
    assert nl.Certificate.load("c.json").level == (-np.inf if result["level"] is None else result["level"])
    assert len(Image.open("c.png").getcolors()) > 20 and os.path.getsize("c.png") < 100_000
    code, again, _ = cli("check", "c.json", "--json", "--plot", "c.svg")
    assert (code, again["volume"]) == (0, result["volume"]) and "<svg" in Path("c.svg").read_text()


def test_a_loop_is_described_with_its_timing_and_its_disturbances():
    system = nl.read_problem(CONDITIONS / "sampled_pendulum.toml").system
    data, rows = describe_system(system)
    assert (data["dt"], data["sample_time"], data["disturbances"]) == (0, 0.1, {}) and "held" in rows["sample time"]
    data, rows = describe_system(
        nl.System(lambda x, a, w: a * x + w, {"a": 0.5}, states=1, dt=2, disturbances={"w": (-1, 1)})
    )
    assert (data["dt"], data["parameters"], data["disturbances"]) == (2, {"a": 0.5}, {"w": (-1, 1)})
    assert rows["time step"].endswith("of 2") and rows["disturbances"].startswith("w in [-1, 1], varying in time")


def test_a_region_with_an_attractor_never_claims_convergence_to_the_equilibrium(cli, searches):
    Path("gusty.toml").write_text(CUBIC.replace("x^3", "x^3 + w") + "[disturbances]\nw = [-0.2, 0.2]\n")
    code, result, _ = cli("run", "gusty.toml", "w=-0.1:0.1", "--json", "--save", "c.json")
    ((low, high),) = result["attractor"]["extent"]
    assert code == 0 and result["disturbances"] == {"w": [-0.1, 0.1]} and -0.2 < low < -0.1 and 0.1 < high < 0.2
    code, out, _ = cli("check", "c.json")
    assert code == 0 and out.startswith(f"Proved. {result['statement']}\n") and "attractor" in out
    assert "converges to the equilibrium" not in out


@pytest.mark.parametrize(("reach", "covered"), [(0.5, True), (0.9, False)])
def test_run_says_whether_the_states_to_include_are_covered(cli, searches, reach, covered):
    sets = f'[avoid]\nwall = "x >= 0.8"\n[include]\nstarts = "-{reach} <= x <= 0.3"\n'
    Path("map.toml").write_text('[update]\nx = "-0.95*x"\n[domain]\nx = [-2, 2]\n' + sets)
    code, result, _ = cli("run", "map.toml", "--json")
    assert (code, result["dt"], result["attractor"], result["include"]["covered"]) == (0, True, None, covered)
    assert result["domain"] == {"lower": [-2], "upper": [2], "text": "Box([-2.0], [2.0]) - (x >= 0.8)"}
    assert searches[0]["include"].contains([[-0.4], [0.4]]).tolist() == [True, False]
    assert covered or -0.9 <= result["include"]["counterexample"][0] < -0.7
    assert ("covered      yes" if covered else "covered      no: ") in cli("run", "map.toml")[1]


RATE = CUBIC + '[decrease]\nkind = "ExponentialStability"\nk = {}\n'


def test_run_proves_the_conditions_of_the_file_and_check_states_them_again(cli):
    Path("rate.toml").write_text(RATE.format(1))
    code, result, _ = cli("run", "rate.toml", *QUICK, "--json", "--save", "c.json")
    assert (code, result["conditions"], result["limit"]["cause"]) == (0, ["V̇(x) + V(x) ≤ 0"], "condition")
    V, rate = nl.Certificate.load("c.json").V.value_and_derivative(
        np.linspace(0.02, 0.99 * result["extent"][0][1])[:, None]
    )
    assert (rate + V <= 0).all() and result["volume"] > 1.3
    code, out, _ = cli("check", "c.json")
    assert code == 0 and "V̇(x) + V(x) ≤ 0" in out


def test_run_says_what_rate_is_possible(cli):
    Path("rate.toml").write_text(RATE.format(5))
    code, result, _ = cli("run", "rate.toml", *QUICK, "--json")
    assert code == 1 and "at the rate 2 at most" in result["reason"]


@pytest.mark.parametrize("function", ["x^2", "c.json"])
def test_verify_proves_or_refutes_the_conditions_of_the_file(cli, function):
    Path("rate.toml").write_text(RATE.format(1))
    nl.certify(np.eye(1), nl.read_problem("cubic.toml").system, nl.Box([-2], [2])).save("c.json")
    # V̇ + V = (1 − 2a + 2x²)·x², which is negative up to x = 2 if a > 4.5.
    code, result, _ = cli("verify", "rate.toml", "a=4.6", function, "--exclude-radius", "0.01", "--json")
    assert (code, result["verdict"], result["conditions"]) == (0, "proved", ["V̇(x) + V(x) ≤ 0"])
    code, result, _ = cli("verify", "rate.toml", function, "--exclude-radius", "0.01", "--json", "a=4.4")
    assert (code, result["verdict"]) == (1, "refuted") and abs(result["counterexample"][0]) > 3.9**0.5


def test_verify_trains_a_function_if_it_is_given_none(cli):
    code, out, _ = cli("verify", CONDITIONS / "cubic_roa_aware.toml", "--exclude-radius", "0.1")
    assert code == 0 and "V(x) − 1 ≤ 0" in out


@pytest.mark.parametrize(("word", "message"), [("x^2 + q", "q"), ("absent.json", "cannot be read")])
def test_verify_names_what_is_wrong_with_a_function(cli, word, message):
    code, result, _ = cli("verify", "cubic.toml", word, "--json")
    assert code == 2 and message in result["reason"]


def test_the_printed_level_and_ranges_claim_no_more_than_is_proved(cli, searches):
    code, out, err = cli("run", "cubic.toml", "a=1/3:2/3", "--save", "c.json", "--no-progress")
    rows = dict(line.split(maxsplit=1) for line in out.splitlines()[1:])
    assert (code, err) == (0, "") and out.startswith("Proved")
    assert 0 <= nl.Certificate.load("c.json").level - float(rows["level"]) < 1e-6
    assert rows["parameters"] == "a in [0.333334, 0.666666]"


@pytest.mark.parametrize("word", ["a=0.81:1.5", "a=[0.81, 3/2]"])
def test_a_range_is_proved_for_its_worst_member(cli, searches, word):
    _, result, _ = cli("run", "cubic.toml", word, "--json")
    assert result["parameters"] == {"a": [0.81, 1.5]} and result["volume"] == pytest.approx(1.8, rel=0.01)


@pytest.mark.parametrize(
    ("rate", "edge", "version"),
    [
        ("interp(x, [-2, -0.5, 0.5, 2], [-2, 0.5, -0.5, 2])", 0.8, 1),
        ("spline(x, [-2, -1, 0.5, 2], [-6, 0, -0.375, 6])", 1.0, 1),  # through four points of x³ − x
        ("x - erf(x)/erf(1)", 1.0, 2),
        ("-x*sinc(2*x)", np.pi / 2, 2),
    ],
)
def test_a_table_or_a_special_function_is_proved_saved_and_checked(cli, rate, edge, version):
    Path("f.toml").write_text(f'[dynamics]\nx = "{rate}"\n[domain]\nx = [-1.9, 1.9]\n')
    code, result, _ = cli("run", "f.toml", *QUICK, "--json", "--save", "c.json")
    assert code == 0 and result["volume"] == pytest.approx(2 * edge, rel=0.02)
    assert not nl.Certificate.load("c.json").contains([[-edge], [edge]]).any()
    assert json.loads(Path("c.json").read_text())["format"].endswith(f"/{version}") and cli("check", "c.json")[0] == 0


def test_options_and_the_files_spec_reach_the_search(cli, searches):
    cli("run", "cubic.toml", "--seed", 7, "--effort", 2, "--time-limit", 30, "--progress")
    cli("run", CONDITIONS / "cubic_roa_aware.toml")
    assert isinstance(searches[0].pop("spec").structure, nl.CenteredStructure)
    assert searches[0] == {"seed": 7, "effort": 2, "time_limit": 30, "device": "cpu", "progress": True, "include": None}
    assert "PositiveSemiDefiniteStructure" in str(searches[1]["spec"])


def test_a_projection_is_drawn_on_the_chosen_plane(cli, searches):
    assert cli("run", "linear.toml", "--plot", "p.svg", "--plane", "z, x", "--project")[0] == 0
    assert "projection onto (z, x)" in Path("p.svg").read_text()


def test_a_forged_certificate_is_refuted_and_not_drawn(cli, searches):
    cli("run", CONDITIONS / "van_der_pol.toml", "--save", "c.json")
    Path("c.json").write_text(json.dumps(json.loads(Path("c.json").read_text()) | {"level": 5.0}))
    code, result, _ = cli("check", "c.json", "--json", "--plot", "c.png")
    assert (code, result["status"], result["verdict"]) == (1, "not proved", "refuted")
    assert nl.Certificate.load("c.json").V.derivative(result["counterexample"]) >= 0 and not Path("c.png").exists()
    assert cli("check", "c.json")[1].startswith("Not proved")


def test_a_problem_with_no_provable_region_has_its_own_code(cli):
    Path("pole.toml").write_text('[dynamics]\nx = "-x + x^3/(x^2 + 1e-60)*1.5"\n[domain]\nx = [-1, 1]\n')
    code, result, err = cli("run", "pole.toml", *QUICK, "--json")
    assert (code, result["status"]) == (1, "not proved") and result["reason"] in err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "COMMAND"),
        ("rnu cubic.toml", "invalid choice"),
        ("run", "PROBLEM.toml"),
        ("run cubic.toml --sed 1", "Did you mean '--seed'?"),
        ("run cubic.toml --seed -1", "--seed"),
        ("run cubic.toml --effort nan", "--effort"),
        ("run cubic.toml --time-limit soon", "--time-limit"),
        ("run cubic.toml --device gpu", "device 'gpu'"),
        ("run cubic.toml a", "NAME=VALUE"),
        ("run cubic.toml a=1 a=2", "twice"),
        ("run cubic.toml b=1", "there is no 'b'"),
        ("run cubic.toml a=2:1", "parameter a"),
        ("run cubic.toml a=1:2:3", "parameter a"),
        ("run cubic.toml a=1,5", "parameter a"),
        ("run missing.toml", "missing.toml"),
        ("run .", "cannot be read"),
        ("run linear.toml --plot p.png --plane x,w", "there is no 'w'"),
        ("run linear.toml --project", "need --plot"),
        ("run cubic.toml --plot p.doc", "must end in"),
        ("run cubic.toml --plot nowhere/p.png", "no folder"),
        ("run cubic.toml --save .", "not a folder"),
        ("run cubic.toml --save new/", "not a folder"),
        ("run cubic.toml --save " + "n" * 300, "too long"),
        ("run cubic.toml --save ./cubic.toml", "overwrite the input"),
        ("run cubic.toml --save p.png --plot ./p.png", "overwrite the file of --save"),
        ("check cubic.toml", "not a readable certificate"),
        ("check cubic.toml a=1", "too many"),
        ("meta-train cubic.toml", "--output"),
        ("meta-train cubic.toml --output cubic.toml", "overwrite the input"),
        ("meta-train cubic.toml --output m.json", "Give --sigma"),
        ("meta-train cubic.toml --output m.json --sigma a=wide", "--sigma a"),
        ("meta-train cubic.toml --output m.json --sigma b=1", "there is no 'b'"),
        ("adapt cubic.toml linear.toml", "not a readable"),
        ("adapt m.json linear.toml --save linear.toml", "overwrite the input"),
        ("adapt m.json s.csv linear.toml --save linear.toml", "overwrite the input"),
        ("adapt m.json s.csv ./s.csv", "given twice"),
        ("adapt m.json s.csv --noise -1", "--noise"),
    ],
)
def test_a_mistake_is_named_before_any_work(cli, searches, words, message):
    code, result, err = cli(*words.split(), "--json")
    assert (code, result["status"]) == (2, "bad input")
    assert message in result["reason"] and message in err and "Traceback" not in err
    assert not searches and sorted(os.listdir()) == ["cubic.toml", "linear.toml"]
    assert Path("cubic.toml").read_text() == CUBIC


def test_an_unstable_fixed_point_is_bad_input(cli):
    code, out, err = cli("run", "linear.toml", "a=-2")
    assert (code, out) == (2, "") and "unstable" in err


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_input_is_not_overwritten_through_a_link(cli, link):
    link("cubic.toml", "other.json")
    assert cli("run", "cubic.toml", "--save", "other.json")[0] == 2
    assert Path("cubic.toml").read_text() == CUBIC


def test_a_file_that_fails_late_does_not_lose_the_result(cli, monkeypatch):
    def find_roa(system, domain, **_):
        os.rmdir("gone")
        return nl.certify(lambda x: x @ x, system, domain)

    os.mkdir("gone")
    monkeypatch.setattr(commands, "find_roa", find_roa)
    code, result, err = cli("run", "cubic.toml", "--save", "gone/c.json", "--plot", "c.pdf", "--json")
    assert (code, result["status"], result["picture"]) == (2, "proved", "c.pdf")
    assert "certificate" not in result and "certificate is not written" in err


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize(("redirection", "expected"), [("2>&-", 0), ("2>/dev/full", 0), (">/dev/full", 2)])
def test_a_stream_that_fails_costs_no_result_and_is_no_verdict(redirection, expected):
    words = [*COMMAND, "run", "cubic.toml", *QUICK, "--progress", "--json", "--save", "c.json"]
    done = subprocess.run(["sh", "-c", f'"$@" {redirection}', "sh", *words], capture_output=True, text=True)
    assert done.returncode == expected and nl.Certificate.load("c.json").contains([0.9])
    assert "result is not printed" in done.stderr if expected else json.loads(done.stdout)["status"] == "proved"


def test_an_error_keeps_its_code_when_it_cannot_be_told(monkeypatch):
    (closed := io.StringIO()).close()
    monkeypatch.setattr(sys, "stderr", closed)
    assert main(["run", "missing.toml"]) == main(["run"]) == 2


@pytest.mark.parametrize(("error", "expected"), [(OSError(28, "No space left on device"), 2), (RuntimeError(), 70)])
def test_a_picture_that_fails_leaves_the_old_one_and_the_result(cli, searches, monkeypatch, error, expected):
    def savefig(figure, path, **_):
        Path(path).write_text("<sv")
        raise error

    Path("c.svg").write_text("old")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", savefig)
    code, result, _ = cli("run", "cubic.toml", "--save", "c.json", "--plot", "c.svg", "--json")
    assert (code, result["status"], result["certificate"]) == (expected, "proved", "c.json") and "picture" not in result
    assert Path("c.svg").read_text() == "old" and len(os.listdir()) == 4


@pytest.mark.parametrize("size", [1e-9, 1e9])
def test_a_volume_beyond_floats_is_no_crash(cli, searches, size):
    rates, bounds = (
        "".join(f"x{i} = {text.format(i)}\n" for i in range(50)) for text in ('"-x{}"', f"[-{size}, {size}]")
    )
    Path("many.toml").write_text(f"[dynamics]\n{rates}[domain]\n{bounds}")
    code, result, _ = cli("run", "many.toml", "--json")
    assert (code, result["status"], result["volume"]) == (0, "proved", None)


@pytest.mark.parametrize(("level", "text"), [(None, "ellipsoid alone"), (-5e-324, "just below 0")])
def test_a_level_that_adds_nothing_is_put_in_words(cli, searches, level, text):
    cli("run", "cubic.toml", "--save", "c.json")
    Path("c.json").write_text(json.dumps(json.loads(Path("c.json").read_text()) | {"level": level}))
    assert text in cli("check", "c.json")[1] and cli("check", "c.json", "--json")[1]["level"] == level


def test_a_name_cannot_add_lines_to_the_result(cli, searches):
    Path("cubic.toml").write_text(CUBIC.replace("Cubic", r"a\n  level  99\u001b[2J"))
    out = cli("run", "cubic.toml")[1]
    assert "\x1b" not in out and sum(line.split()[0] == "level" for line in out.splitlines()) == 1


@pytest.mark.parametrize(("error", "expected"), [(ZeroDivisionError, 70), (KeyboardInterrupt, 130)])
def test_a_crash_or_an_early_interrupt_is_not_taken_for_a_verdict(cli, monkeypatch, error, expected):
    def find_roa(*_, **__):
        raise error

    handler = signal.getsignal(signal.SIGINT)
    monkeypatch.setattr(commands, "find_roa", find_roa)
    code, out, err = cli("run", "cubic.toml")
    assert (code, out) == (expected, "") and ("Traceback" in err) == (expected == 70)
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.parametrize("words", [[], ["run"], ["check"], ["meta-train"], ["adapt"]])
def test_help_imports_nothing_heavy(words):
    done = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], *words, "--help"], capture_output=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.decode().splitlines()}
    assert done.returncode == 0 and b"exit codes" in done.stdout
    assert "argparse" in imported and not imported & {"torch", "sympy", "numpy", "matplotlib"}


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_keeps_the_best_region_so_far():
    words = ["run", CONDITIONS / "van_der_pol.toml", "--effort", "100", "--progress", "--json", "--save", "c.json"]
    with subprocess.Popen(
        [*COMMAND, *words, "--plot", "c.png"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it as ignored
    ) as process:
        try:
            seen = b""
            while b"loss=" not in seen and (more := process.stderr.read1()):  # quadratics are proved before training
                seen += more
            process.send_signal(signal.SIGINT)
            out, err = process.communicate(timeout=120)
        finally:
            process.kill()
    result = json.loads(out)
    assert (process.returncode, result["status"], result["interrupted"]) == (0, "proved", True)
    assert b"Traceback" not in err and Path("c.png").exists()
    assert nl.Certificate.load("c.json").volume() == result["volume"] > 3


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("meta")
    (folder / "cubic.toml").write_text(CUBIC)
    words = ["meta-train", str(folder / "cubic.toml"), "a=1.2", "--output", str(folder / "model.json"), *QUICK]
    assert main([*words, "--sigma", "a=1/5"]) == 0
    return folder / "model.json"


def write_samples(rate):
    random = np.random.default_rng(0)
    x = random.uniform(-2, 2, 50)
    np.savetxt("s.csv", np.c_[rate(x) + random.normal(0, 0.01, 50), x], delimiter=",", header="x_dot,x", comments="")


def test_adapt_proves_a_region_for_the_measured_system_and_says_what_it_assumes(cli, model):
    write_samples(lambda x: -1.44 * x + x**3)
    code, result, _ = cli("adapt", model, "s.csv", "--noise", 0.01, "--json", "--save", "c.json", "--plot", "c.png")
    low, high = result["ranges"]["a"]
    assert code == 0 and 1.43 < low < 1.44 < high < 1.45 and result["parameters"] == {"a": [low, high]}
    assert 2.3 < nl.Certificate.load("c.json").volume() < 2.4
    assert nl.MetaModel.load(model).system.nominal == [1.2] and Path("c.png").exists()
    assert result["assumption"].splitlines()[-1][:40] in cli("adapt", model, "s.csv", "--steps", 3)[1]


def test_adapt_takes_logs_of_the_states_in_several_files(cli, model):
    random = np.random.default_rng(0)
    for name, start in (("up.csv", 1.1), ("down.csv", -0.9)):
        t = np.sort(random.uniform(0, 3, 50))
        x = np.sign(start) * 1.2 / np.sqrt(1 + (1.44 / start**2 - 1) * np.exp(2.88 * t))  # solves x' = −1.44x + x³
        np.savetxt(name, np.c_[1.8e9 + t, x + random.normal(0, 0.005, 50)], delimiter=",", header="time,x")
    code, result, _ = cli("adapt", model, "up.csv", "--json", "down.csv", "--save", "c.json")
    low, high = result["ranges"]["a"]
    assert (code, result["samples"], result["runs"]) == (0, 100, 2) and 1.41 < low < 1.44 < high < 1.47
    assert 2.3 < nl.Certificate.load("c.json").volume() < 2.4 and "noise on the states" in result["assumption"]


@pytest.mark.parametrize("rate", [lambda x: -np.sin(3 * x), lambda x: 0.5 * x + x**3], ids=["foreign", "unstable"])
def test_samples_of_no_stable_member_prove_nothing(cli, model, rate):
    write_samples(rate)
    code, result, _ = cli("adapt", model, "s.csv", "--json", "--save", "c.json")
    assert (code, result["status"]) == (1, "not proved") and not Path("c.json").exists()
