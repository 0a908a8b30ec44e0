"""A certificate belongs to its task and its controller, in every released format."""

import pytest
from support.controllers import pi
from support.paths import FORMAT_1, STORED
from support.simple_plants import double_integrator, settle_task, uncertain_lag_task
from support.spec_files import resaved

from gym_lyapunov import InputError, Plant, certify, load_certificate, load_controller, load_task
from gym_lyapunov.controllers import LQR


def test_a_certificate_is_tied_to_its_starts_bands_and_target():
    task = settle_task(double_integrator(), "x", start={"x": (-1, 1)})
    controller = LQR.design(double_integrator(), [1, 1], 1)
    certify(task, controller, region=False).save("proof.json")
    for same in (task, task.plant, double_integrator(), task.changed(start={"x": 0.5})):
        assert load_certificate("proof.json", same, controller).proved
    others = {
        "other starts": task.changed(start={"x": (-3, 3)}),
        "another target": task.changed(target={"x": 0.5}),
        "other settle bands": task.changed(objectives={"idle": {"settle": "u", "band": 0.1, "good": 1, "bad": 2}}),
    }
    for message, other in others.items():
        assert not load_certificate("proof.json").matches(other, controller)
        with pytest.raises(InputError, match=message):
            load_certificate("proof.json", other.plant, controller)


def test_an_edited_certificate_is_refused_as_damaged():
    task = load_task("pendulum")
    certify(task, LQR.design(task.plant, [1, 1], 1), 2, region=False).save("refuted.json")
    old = STORED / "format1/certificate.json"
    new = STORED / "format2/certificate.json"
    wider = [[[0.1, 0.4], [1.9, 0.5]]]
    edits = [
        ("refuted.json", {"outcome": "proved"}),
        ("refuted.json", {"outcome": "undecided", "summary": "Undecided", "counterexample": None}),
        (new, {"boxes": wider, "start_set": wider}),
        (new, {"distance": [0, 0], "checksum": None, "format": 1}),
        (old, {"boxes": wider}),
        (old, {"outcome": "refuted"}),
    ]
    for file, changes in edits:
        assert load_certificate(resaved(file))
        with pytest.raises(InputError, match="damaged"):
            load_certificate(resaved(file, **changes))


def test_a_certificate_of_format_1_does_not_vouch_for_an_inaccurate_step():
    fast = Plant(lambda x, u: 30 * (u - x), dt=0.1, states={"level": (0, 2), "valve": (0, 2)}, inputs={"u": (-1, 1)})
    old = load_certificate(resaved(STORED / "format1/certificate.json", plant_digest=fast.digest))
    assert "one RK4 step a sample, which is not accurate" in old.difference(fast, None)


def test_a_certificate_of_format_2_belongs_to_its_spec():
    task = load_task(STORED / "format1/spec.yaml")
    controller = load_controller(STORED / "format1/tank.json")
    certificate = load_certificate(STORED / "format2/certificate.json", task, controller)
    assert (certificate.proved, certificate.bands) == (True, {"level": 0.02})
    assert certificate.contains([[0.6, task.operating_point.x[1]], [1.99, 1.5]]).tolist() == [True, False]


def test_a_certificate_loaded_for_other_objectives_or_noise_claims_no_more_than_it_proved():
    task = uncertain_lag_task()
    certify(task, pi(task), 2).save("proof.json")
    assert load_certificate("proof.json", task, pi(task)).bounds
    objectives = {
        name: each.model_copy(update={"band": each.band and each.band / 2}) for name, each in task.objectives.items()
    }
    narrower = load_certificate("proof.json", task.changed(objectives=objectives), pi(task))
    assert (narrower.proved, narrower.bounds, "at most" in narrower.summary) == (True, None, False)
    noisy = task.changed(sensors={"y": {"noise": 0.3}})
    assert load_certificate("proof.json", noisy, pi(task)).label == "proved without noise"


def test_a_certificate_belongs_to_its_ranges_scenarios_and_sensors():
    task = uncertain_lag_task()
    certify(task, pi(task), 2).save("proof.json")
    assert load_certificate("proof.json", uncertain_lag_task(gains=(0.9, 1.1)), pi(task)).covers_ranges
    for other, words in [
        (uncertain_lag_task(gains=(0.5, 1.25)), "other ranges"),
        (uncertain_lag_task(scenarios={"step": {"target": {"y": 2}}}), "other scenarios"),
        (uncertain_lag_task(sensors={"y": {"resolution": 0.3}}), "sensor"),
    ]:
        with pytest.raises(InputError, match=words):
            load_certificate("proof.json", other, pi(task))


@pytest.mark.parametrize("version", [1, 2, 3])
def test_stored_certificates_open_and_the_earlier_ones_say_that_they_are_nominal(version):
    task = load_task(STORED / "format1/spec.yaml")
    controller = load_controller(STORED / "format1/tank.json")
    proof = load_certificate(STORED / f"format{version}/certificate.json", task, controller)
    assert proof.covers_ranges == (version == 3)
    assert proof.label == ("proved" if version == 3 else "proved at nominal parameters only")
    assert ("nominal" in proof.summary) == (version < 3)
    proof.save("again.json")
    assert load_certificate("again.json", task, controller).label == proof.label


def test_a_spec_and_certificate_of_format_1_still_belong_together():
    task = load_task(FORMAT_1 / "spec.yaml")
    controller = load_controller(FORMAT_1 / "tank.json")
    certificate = load_certificate(FORMAT_1 / "certificate.json", task.plant, controller)
    assert certificate.proved
    assert certificate.contains([[0.6, 0.5], [1.99, 1.5]]).tolist() == [True, False]
