import control
import numpy as np
import pytest
from scipy import signal

import marl
from marl import analysis
from marl.interop import LtiAgent, from_state_space, to_control, to_scipy

A = np.array([[-1.0, 0.5, 0.0], [0.2, -2.0, 0.4], [0.0, 0.3, -0.7]])
B = np.array([[1.0, 0.0], [0.3, 0.0], [0.0, 2.0]])
C = np.array([[1.0, 1.0, 0.0], [0.0, 0.5, 2.0]])
AGENTS = [LtiAgent([a], [a], Q=1.0, R=0.1) for a in range(2)]
GAINS, BIASES = [np.array([[-0.8]]), np.array([[-0.3]])], [np.array([0.5]), np.array([-1.0])]
STEPPED = control.c2d(control.ss(A, B, C, 0), 0.2)


@pytest.mark.parametrize(
    ("system", "dt_s"),
    [
        (control.ss(A, B, C, 0), 0.2),
        (STEPPED, None),
        (signal.StateSpace(A, B, C, np.zeros((2, 2))), 0.2),
        (signal.StateSpace(STEPPED.A, STEPPED.B, C, STEPPED.D, dt=0.2), 0.2),
    ],
)
def test_the_closed_loop_is_python_controls_feedback_connection(system, dt_s):
    ours = to_control(from_state_space(system, AGENTS, dt_s=dt_s), GAINS)
    theirs = control.feedback(STEPPED, np.diag([-0.8, -0.3]), sign=1)
    assert ours.dt == 0.2
    for z in (1.0, -1.0, np.exp(0.7j)):
        np.testing.assert_allclose(ours(z)[:2, :2], theirs(z), atol=1e-10)


def test_the_closed_loop_carries_the_exact_cost():
    plant = from_state_space(STEPPED, AGENTS, noise_cov=0.3, offset=[1, 0, 2], target=[1, -1])
    loop = to_control(plant, GAINS, BIASES)
    weighed = ["x[0]", "x[1]", "u[0]", "u[1]"]
    noises = [name for name in loop.input_labels if name.startswith("w")]
    weights = np.array([1, 1, 0.1, 0.1])
    mean = loop[weighed, "one"].dcgain().ravel() - [1, -1, 0, 0]
    part = loop[weighed, noises]
    variance = np.diag(part.C @ control.dlyap(part.A, part.B @ part.B.T) @ part.C.T)
    assert analysis.cost(plant.model, GAINS, BIASES) == pytest.approx(
        weights @ (mean**2 + variance)
    )


def test_scipy_simulates_the_closed_loop_as_the_plant_steps():
    system = control.ss(STEPPED.A, STEPPED.B, np.eye(3), 0, dt=True)
    plant = from_state_space(system, AGENTS, offset=0.5, x0=[1, 2, 3])
    assert len(plant.model.x0) == 3
    loop = to_scipy(plant, GAINS, BIASES)
    _, outputs, _ = signal.dlsim(loop, np.tile([0, 0, 1], (6, 1)), x0=[1, 2, 3])
    readings = plant.start(0)
    for row in outputs:
        np.testing.assert_allclose(readings.observation.ravel(), row[:2])
        readings = plant.step(row[3:, None])


@pytest.mark.parametrize("system", [control.tf([2], [1, 1]), signal.lti([2], [1, 1])])
def test_a_transfer_function_keeps_its_gain(system):
    plant = from_state_space(system, AGENTS[:1], dt_s=0.1)
    assert to_control(plant, [[[0.0]]])["x[0]", "v[0]"].dcgain() == pytest.approx(2)


def test_the_default_method_learns_on_a_python_control_model():
    plant = from_state_space(control.ss(A, B, C, 0), AGENTS, dt_s=0.2, noise_cov=0.1, target=2)
    result = marl.run(plant, engine="virtual", steps=800)
    assert result.cost_after < result.cost_before / 3
    assert max(abs(to_control(plant, result.gains, result.biases).poles())) < 1


@pytest.mark.parametrize(
    ("system", "options", "cause"),
    [
        (control.ss(A, B, C, 0), {}, "dt_s"),
        (control.ss(A, B, C, 0), {"dt_s": -1}, "above 0"),
        (control.ss(A, B, C, np.eye(2)), {"dt_s": 1}, "D is not zero"),
        (control.ss(A, B, C, 0, dt=None), {}, "dt is None"),
        (STEPPED, {"dt_s": 1}, "steps every 0.2"),
        (STEPPED[0, :], {}, "no output 1"),
        (STEPPED, {"target": [1, 2, 3]}, "one per output"),
        (A, {}, "no python-control or SciPy model"),
    ],
)
def test_a_model_that_cannot_be_used_is_refused_with_its_cause(system, options, cause):
    with pytest.raises(ValueError, match=cause):
        from_state_space(system, AGENTS, **options)


def test_a_nonlinear_plant_has_no_closed_loop_model():
    with pytest.raises(marl.InputError, match="only a linear plant"):
        to_scipy("four-thermostats", [])


def test_agents_may_be_the_dicts_that_a_scenario_takes():
    tables = [{"observes": [a], "controls": [a], "Q": 1.0, "R": 0.1} for a in range(2)]
    ours, same = (to_scipy(from_state_space(STEPPED, team), GAINS) for team in (tables, AGENTS))
    np.testing.assert_array_equal(ours.A, same.A)


@pytest.mark.parametrize("system", [STEPPED, control.tf(1, [1, 1]), signal.lti([1], [1, 1])])
def test_a_bare_model_is_pointed_to_from_state_space(system):
    with pytest.raises(marl.InputError, match=r"has no agents; .*from_state_space"):
        marl.run(system)
