"""Learn a controller that swings a pendulum up, and prove the closed loop's region of attraction.

Run it as `python examples/swing_up.py`.
"""

import matplotlib.pyplot as plt
import numpy as np

import neural_lyapunov as nl

HANGING, UPRIGHT = [0, 0], [np.pi, 0]
MOST_TORQUE = 2.0


def swing_up(effort=1.0, seed=0):
    plant = nl.Pendulum(defaults={"ζ": 0.1}, name="Learned swing-up").with_fixed_point(UPRIGHT)
    domain = nl.Box([-np.pi / 2, -3], [5 * np.pi / 2, 3])

    # First, learn the controller together with a V that decays along it.
    learned = nl.learn_controller(plant, domain, limits=(-MOST_TORQUE, MOST_TORQUE), effort=effort, seed=seed)

    # Then hold the controller fixed, and train a V for the largest region that can be proved.
    return learned.policy, nl.find_roa(learned.closed_loop(), domain, effort=effort, seed=seed)


if __name__ == "__main__":
    policy, roa = swing_up()
    print(roa)
    print("Proved to swing up from rest:", roa.contains(HANGING))
    print("The first torque:", policy(HANGING)[0])

    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 5), layout="constrained")
    roa.plot(left)
    nl.plot_trajectories(roa, HANGING, ax=right)
    plt.show()
