"""How long a short circuit may last before a power grid loses synchronism, from a proved region of attraction.

The grid is the WSCC system of three machines and nine buses, in P. M. Anderson and A. A. Fouad, "Power System Control
and Stability", whose data these are. A three-phase fault at bus 7 is cleared by opening line 5-7.

Proved: the grid without that line returns to its equilibrium from every state of the region.
Simulated: the path of the state while the fault is on, and so the time at which it leaves the region.

Run it as `python examples/critical_clearing_time.py`.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import neural_lyapunov as nl

CLEARED = nl.read_problem(Path(__file__).parents[1] / "conditions" / "nine_bus.toml")

# All is per unit on 100 MVA. Machine i feeds bus i, from a constant voltage behind its transient reactance.
VOLTAGE, ANGLE = np.array([1.0566, 1.0502, 1.0170]), np.radians([2.2717, 19.7315, 13.1752])  # before the fault
REACTANCE, POWER = np.array([0.0608, 0.1198, 0.1813]), np.array([0.716, 1.63, 0.85])
INERTIA = 2 * np.array([23.64, 6.40, 3.01]) / (2 * np.pi * 60)
LOADS = {5: 1.2610 - 0.5044j, 6: 0.8777 - 0.2926j, 8: 0.9690 - 0.3391j}  # as admittances
BRANCHES = {  # the impedance, and half of the charging susceptance
    (1, 4): (0.0576j, 0),
    (2, 7): (0.0625j, 0),
    (3, 9): (0.0586j, 0),
    (4, 5): (0.010 + 0.085j, 0.088),
    (4, 6): (0.017 + 0.092j, 0.079),
    (5, 7): (0.032 + 0.161j, 0.153),
    (6, 9): (0.039 + 0.170j, 0.179),
    (7, 8): (0.0085 + 0.072j, 0.0745),
    (8, 9): (0.0119 + 0.1008j, 0.1045),
}
BEFORE = np.r_[ANGLE[1:] - ANGLE[0], 0, 0]  # the state at which the fault strikes
TIMES = np.arange(0, 0.25, 1e-4)


def grid(shorted_bus=None, open_line=None):
    """The swing equations, with the network reduced to the machines' own nodes by Kron's method."""
    Y = np.zeros((13, 13), complex)  # node 0 is the ground, and 10 to 12 lie behind the reactances
    links = [((i + 1, i + 10), (1j * x, 0)) for i, x in enumerate(REACTANCE)]
    links += [((bus, 0), (1 / load, 0)) for bus, load in LOADS.items()]
    for ends, (impedance, charging) in [*BRANCHES.items(), *links]:
        series = 0 if ends == open_line else 1 / impedance  # as in the book's matrix, an open line's charging stays
        Y[np.ix_(ends, ends)] += series * np.array([[1, -1], [-1, 1]]) + 1j * charging * np.eye(2)
    buses = [bus for bus in range(1, 10) if bus != shorted_bus]
    Y = Y[10:, 10:] - Y[10:, buses] @ np.linalg.solve(Y[np.ix_(buses, buses)], Y[buses, 10:])

    d2, d3, w2, w3 = CLEARED.system.states
    angles, damping = [0, d2, d3], CLEARED.system.parameters[sp.Symbol("damping")]
    a1, a2, a3 = (
        (power - sum(y.real * sp.cos(own - d) + y.imag * sp.sin(own - d) for y, d in zip(row, angles, strict=True))) / m
        for own, row, power, m in zip(angles, Y * np.outer(VOLTAGE, VOLTAGE), POWER, INERTIA, strict=True)
    )
    return nl.System({d2: w2, d3: w3, w2: a2 - a1 - damping * w2, w3: a3 - a1 - damping * w3})


def fault_on():
    """The state at each of the `TIMES`, if the fault is not cleared."""
    return nl.simulate(grid(shorted_bus=7), BEFORE, TIMES[-1], times=TIMES).states


def simulated_clearing_time(path):
    """The last time of clearing after which no machine slips a pole in 15 simulated seconds, by bisection."""
    system, low, high = CLEARED.system, 0, len(path) - 1

    def slips(index, t, before, after, dt):
        return after[:, :2].abs().amax(1) > 2 * np.pi

    while high - low > 1:
        middle = (low + high) // 2
        run = nl.simulate(system, path[middle], 15, rtol=1e-6, watch=slips)
        low, high = (middle, high) if run.status == "finished" else (low, middle)
    return TIMES[low]


def proved_clearing_time(roa, path):
    """The last time up to which the path stays in the region; −∞ if it starts outside."""
    return TIMES[np.cumprod(roa.contains(path)).astype(bool)].max(initial=-np.inf)


def prove(effort=1.0, seed=0):
    """The region knows nothing of the fault, so it serves every fault that is cleared by opening this line."""
    return nl.find_roa(CLEARED.system, CLEARED.domain, effort=effort, seed=seed)


if __name__ == "__main__":
    roa, path = prove(), fault_on()
    safe, critical = proved_clearing_time(roa, path), simulated_clearing_time(path)
    print(roa)
    print(f"The simulated fault stays in the proved region, so that it is safe to clear, for {safe:.4f} s.")
    print(f"By simulation alone, the critical clearing time is {critical:.4f} s.")

    ax = roa.plot(plane=("d2", "w2"), project=True)
    d2, _, w2, _ = path[: TIMES.searchsorted(safe) + 1].T
    ax.plot(d2, w2, "o-", color="black", markevery=[-1])
    ax.annotate(f"the fault, after {safe:.3f} s", (d2[-1], w2[-1]), (8, 4), textcoords="offset points")
    plt.show()
