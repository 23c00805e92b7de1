"""Design an LQR in python-control, and prove from where it balances a pendulum whose motor saturates.

Run it as `python examples/lqr_python_control.py`, after `pip install control`.
"""

import control
import matplotlib.pyplot as plt
import numpy as np

import neural_lyapunov as nl


def pendulum(t, x, u, params):
    """The angle is measured from upright. The motor cannot hold the pendulum beyond about 38 degrees."""
    m, l, b, g, limit = (params[name] for name in ("m", "l", "b", "g", "limit"))
    torque = np.clip(u[0], -limit, limit)
    return [x[1], (m * g * l * np.sin(x[0]) - b * x[1] + torque) / (m * l**2)]


def design():
    """The closed loop as a system of python-control, and the regulator's cost matrix."""
    params = {"m": 0.5, "l": 0.5, "b": 0.05, "g": 9.81, "limit": 1.5}
    plant = control.nlsys(pendulum, states=["angle", "speed"], inputs=["torque"], params=params, name="plant")
    K, P, _ = control.lqr(plant.linearize([0, 0], [0]), np.diag([10, 1]), 1)
    return control.feedback(plant, control.ss([], [], [], K)), P


def prove(effort=1.0, seed=0):
    loop, P = design()
    # inputs=[] holds the loop's reference at zero.
    system = nl.System(loop, states=["angle", "speed"], inputs=[], name="Saturated LQR")
    domain = nl.Box([-2, -6], [2, 6])
    return {
        "neural": nl.find_roa(system, domain, effort=effort, seed=seed),
        "LQR cost": nl.certify(P, system, domain),
    }


if __name__ == "__main__":
    regions = prove()
    for name, region in regions.items():
        print(f"{name}: {region}")
    nl.plot_regions(regions, flow=True)
    plt.show()
