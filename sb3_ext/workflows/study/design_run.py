"""One run of an arm that is a whole design."""

from gym_lyapunov.files import digest
from gym_lyapunov.report.study import HAS_MARGINS
from sb3_ext.workflows.design import design
from sb3_ext.workflows.study.plan import DesignArm

_TUNING = 8  # raise it when the same seed would give other controllers, so that stored runs are made again


def fingerprint(arm: DesignArm) -> str:
    """Identify all that an arm's results depend on, so that a change makes its stored runs stale.

    Args:
        arm: The arm.

    Returns:
        16 hexadecimal digits.
    """
    task = arm.design
    baselines = {name: controller.digest for name, controller in task.baseline_controllers.items()}
    searched = {name: task.baselines[name].gains for name in task.tuned_baselines}
    parts = [task.built(given).digest for given in task.learner.subcontrollers]
    left_out = {"plant": True, "baselines": True, "units": True, "learner": {"subcontrollers"}}
    fields = task.model_dump(mode="json", exclude=left_out)  # type: ignore[arg-type]
    return digest([task.plant.digest, fields, baselines, searched, parts, _TUNING])[:16]


def run(arm: DesignArm, seed: int) -> dict[str, object]:
    """Run one design, without proofs.

    Args:
        arm: The arm.
        seed: The design's.

    Returns:
        Plain data with each controller's score and whether it has its margins, the gain of learning, and the
        performance bound. A kind of controller that does not suit the plant scores 0.
    """
    found = design(arm.design, seed=seed, proof_budget=0).record.comparison
    values: dict[str, float] = {}
    for name in dict.fromkeys(["pid", "lqr", *found.entries]):
        entry = found.entries.get(name)
        values[f"{name} score"] = 0.0 if entry is None else entry.score.min_satisfaction
        values[f"{name} {HAS_MARGINS}"] = entry is not None and entry.margins.met
    if found.learning is not None and found.learning.correction is not None:
        values["gain"] = found.learning.correction.gain
    if found.bound is not None:
        values["bound"] = found.bound.min_satisfaction
    return {"values": values, "curve": []}
