"""Sample files as people and spreadsheets save them."""

import random

import numpy as np
import pytest

import neural_lyapunov as nl

SYSTEM = nl.System({"x1": 0, "x2": 0})
CLEAN = "x1,x2,x1_dot,x2_dot\n0.5,-1.25,3,4e-3\n1.5,2,-0.125,8\n"
VALUES = [[0.5, -1.25, 3, 0.004], [1.5, 2, -0.125, 8]]


@pytest.fixture
def read(tmp_path):
    def read(text, system=SYSTEM):
        (tmp_path / "samples.csv").write_bytes(text.encode())
        return np.hstack(nl.read_samples(tmp_path / "samples.csv", system)).tolist()

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.upper(),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        "# " + CLEAN.replace(",", "   "),
        CLEAN.replace(",", " , ").replace("-", "−"),
        CLEAN.replace("\n", ",,\n,,,\n\n"),
        'Run 7, x1 against x2; "noisy\n\n' + CLEAN + "# the end\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN + CLEAN[:20],
        CLEAN[:20] + "rad,-,rad/s,1/s\n" + CLEAN[20:],
        "".join(f"{CLEAN[:20]}m,m,m/s,m s^−1\n{row}\n" for row in CLEAN.split()[1:]),
        CLEAN[:20] + "-,-,-,\n" + CLEAN[20:],
        CLEAN[:20] + "[-],kg,[-],kg s^-1\n" + CLEAN[20:],
        CLEAN + "#9,9,9,9\n# 9,9,9,9\n##########\n#note,,,\n# gain, 5\n",
        (CLEAN + "# 9,9,9,9\n").replace(",", " "),
        "# x2,x1,x1_dot,x2_dot\n" + CLEAN,
        'x1,x2,dx1,dx2,note\n0.5,-1.25,3,4e-3,"two\nlines"\n1.5,2,-0.125,8,#2',
        CLEAN.replace("x1_dot,x2_dot", "dx1,d x2 / dt"),
        CLEAN.replace("x1,x2,x1_dot,x2_dot", "x₁ (rad),x2[rad/s],x1',x2’ (rad/s²)"),
        ',t,x2_dot,x2,note,x1,x1_dot\n0,0,"4,0e-3","-1,25","a, b","0,5",3\n1,1,8,2,,"1,5","-0,125"',
    ],
    ids=lambda _: "",
)
def test_every_form_gives_the_same_samples(read, text):
    assert read(text) == VALUES


def test_a_state_is_never_taken_for_a_derivative(read):
    assert read("dx,x,x',ddx\n1,2,3,4", nl.System({"x": 0, "dx": 0})) == [[2, 1, 3, 4]]
    assert read("v,V,V',v'\n1,2,3,4", nl.System({"V": 0, "v": 0})) == [[2, 1, 3, 4]]
    assert read("x[1],x[0],dx[0],dx[1]\n1,2,3,4", nl.System({"x[0]": 0, "x[1]": 0})) == [[2, 1, 3, 4]]
    assert read("θ̇,θ\n1,2", nl.System({"θ": 0})) == [[2, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (CLEAN[20:], "no row of headings.*x1, x2, x1_dot, x2_dot"),
        (CLEAN[:20], "no samples"),
        (CLEAN.replace("x2_dot", "y2"), "row 1 has no column for x2_dot"),
        (CLEAN.replace("x2_dot", "x2_dot,dx1"), "columns 3 and 5 are both x1_dot"),
        (CLEAN.replace("-0.125", "NaN"), "row 3, column x1_dot: 'NaN' is not a finite number"),
        (CLEAN.replace("-0.125", "1e999"), "row 3, column x1_dot"),
        (CLEAN[:20] + "nan,nan,nan,nan\n" + CLEAN[20:], "row 2, column x1"),
        (CLEAN.replace("1.5", "#N/A"), "row 3, column x1"),
        ("\n" + CLEAN.replace(",8", ""), "row 4, column x2_dot: the value is missing"),
        (CLEAN.replace(".", ","), "row 2 has 6 values.*semicolons"),
        (CLEAN.replace(",", ";").replace("1.5", "1,5"), "row 3, column x1 has 1,5.*one decimal mark"),
        ("x1;x2;dx1;dx2\n1,250;2;3;4", "row 2, column x1 has 1,250.*thousands"),
        ("x1 x2 note dx1 dx2 t\n1 2 3 4 5", "row 2 has 5 values"),
        ("x1,x2,dx1,dx2,t\n1,2,4,5\n", "row 2 has 4 values"),
        ('x1,x2,dx1,dx2,note\n1,2,3,4,"open\n1,2,3,4,\n', "quotation mark"),
    ],
)
def test_a_mistake_is_named_with_its_row(read, text, message):
    with pytest.raises(nl.FileFormatError, match=f"samples.csv: .*{message}"):
        read(text)


@pytest.mark.parametrize("label", ["#1", "# 1", "#a", "#run 3", "########", "#N/A", "#"])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_label_is_not_taken_for_a_comment(read, label, delimiter):
    with pytest.raises(nl.FileFormatError, match=r"row 3 starts with .* like a comment"):
        read(f"run,x1,x2,dx1,dx2\n1,1,2,3,4\n{label},5,6,7,8\n".replace(",", delimiter))


@pytest.mark.parametrize(
    "row",
    [
        *(",".join([word] * 4) for word in ("ERR", "---", "?", "N/A", "[error]", "####", "#div/0!", "I/O error")),
        "timeout,,,",
        "ERR,ERR,OVF,OVF",
        "#####,2,3,4",
        "#n/a,2,3,4",
        "#N/A,,,",
        "x2,x1,x2_dot,x1_dot",
        "# x2,x1,x2_dot,x1_dot",
    ],
)
def test_a_failed_reading_or_another_heading_is_not_passed_over(read, row):
    with pytest.raises(nl.FileFormatError, match="row 2"):
        read(f"{CLEAN[:20]}{row}\n{CLEAN[20:]}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3,4\n" + CLEAN, "row 1 holds numbers"),
        ("x1,x2,x1_dot\n1,2,3\n" + CLEAN, "row 2 holds numbers"),
        ('x1,x2,dx1,dx2,note\n1,2,3,4,"\n5,6,7,8,"\n', "row 2: a quotation mark"),
        ('note,x1,x2,dx1,dx2\n",1,2,3,4\n",5,6,7,8\n', "row 2: a quotation mark"),
        (CLEAN[:20] + "m,m,m/s,m/s\n" * 2 + CLEAN[20:], "row 3"),
        (f"{CLEAN[:20]}m,m,m/s,m/s\n{CLEAN[20:]}{CLEAN[:20]}mm,m,mm/s,m/s\n{CLEAN[20:]}", "row 6 gives other units"),
        ("x1,x2 (deg),dx1,dx2 [rad/s]\n-,-,-,-\n1,2,3,4", "x2 is in .deg., but"),
        (CLEAN[:20] + "mm,m,m/s,m/s\n" + CLEAN[20:], "x1 is in mm, but its derivative is in m/s"),
        ("x1,x2 (deg),dx1,dx2 [rad/s]\n1,2,3,4", "x2 is in .deg., but"),
    ],
)
def test_no_sample_is_lost_or_read_in_two_units(read, text, message):
    with pytest.raises(nl.FileFormatError, match=message):
        read(text)


def test_damaged_files_give_finite_samples_or_a_clear_error(read):
    source, accepted = random.Random(0), 0
    for _ in range(600):
        text = CLEAN
        for _ in range(source.randint(1, 3)):
            at = source.randrange(len(text))
            text = text[:at] + source.choice(["", *",;\n\r\t \"'#e.-0x\0٣"]) + text[at + source.randint(0, 2) :]
        try:
            values = np.array(read(text))
        except nl.FileFormatError:
            continue
        accepted += 1
        assert values.shape[1] == 4 and np.isfinite(values).all()
    assert 20 < accepted < 400


def test_the_samples_of_a_map_are_next_states_and_never_derivatives(read):
    stepped = nl.System({"x1": 0, "x2": 0}, dt=True)
    assert read(CLEAN.replace("x1_dot,x2_dot", "x1_next,x2⁺"), stepped) == VALUES
    with pytest.raises(nl.FileFormatError, match="x1_next"):
        read(CLEAN, stepped)
