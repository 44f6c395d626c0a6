"""The sensors and motors of Gymnasium's MuJoCo tasks, in their order.

A motor has the name of its joint. A sensor's name starts with its kind, so that a pattern such as `angle_*` picks all
the sensors of that kind.
"""

from collections.abc import Iterable, Sequence

Names = tuple[str, ...]


def _each(kind: str, parts: Iterable[object]) -> Names:
    return tuple(f"{kind}_{part}" for part in parts)


def _body(pose: Names, motion: Names, joints: Sequence[str]) -> Names:
    """The positions and then the velocities, each with the torso's before the joints'."""
    return (*pose, *_each("angle", joints), *motion, *_each("rate", joints))


def _planar(joints: Names) -> tuple[Names, Names]:
    return _body(("height", "pitch"), ("speed_x", "speed_z", "spin"), joints), joints


def _free(joints: Sequence[str]) -> Names:
    return _body(("height", *_each("quaternion", "wxyz")), _each("speed", "xyz") + _each("spin", "xyz"), joints)


def _by_body(kind: str, count: int, first: int) -> Names:
    """`count` names for each body from number `first` to 13. Body 0 is the world, which version 5 leaves out."""
    return _each(kind, (f"{body}_{entry}" for body in range(first, 14) for entry in range(count)))


def _humanoid(first: int) -> tuple[Names, Names]:
    forces = _each("force", _HUMANOID if first else (*_each("root", range(6)), *_HUMANOID))
    bodies = (*_by_body("inertia", 10, first), *_by_body("motion", 6, first), *forces, *_by_body("contact", 6, first))
    return _free(_HUMANOID) + bodies, (_HUMANOID[1], _HUMANOID[0], *_HUMANOID[2:])


def _sides(parts: Names, sides: Names = ("right", "left")) -> Names:
    return tuple(name for side in sides for name in _each(side, parts))


_LEG = ("thigh", "leg", "foot")
_ROTORS = ("rotor_1", "rotor_2")
_ANT = tuple(f"{joint}_{leg}" for leg in range(1, 5) for joint in ("hip", "ankle"))
_ANT_MOTORS = _ANT[6:] + _ANT[:6]
_HUMANOID = (
    *_each("abdomen", "zyx"),
    *_sides(("hip_x", "hip_z", "hip_y", "knee")),
    *_sides(("shoulder_1", "shoulder_2", "elbow")),
)
_POLES = ("x", "sin_1", "sin_2", "cos_1", "cos_2", "velocity", "rate_1", "rate_2")
_REACHER = ("cos_1", "cos_2", "sin_1", "sin_2", *_each("target", "xy"), "rate_1", "rate_2", *_each("offset", "xy"))
_ARM = ("shoulder_pan", "shoulder_lift", "arm_roll", "elbow", "forearm_roll", "wrist_flex", "wrist_roll")

# By id: (sensors, motors). An older version is listed only if its observation differs.
ROBOTS: dict[str, tuple[Names, Names]] = {
    "Hopper-v5": _planar(_LEG),
    "Walker2d-v5": _planar(_sides(_LEG)),
    "HalfCheetah-v5": _planar(_sides(("thigh", "shin", "foot"), ("back", "front"))),
    "Swimmer-v5": (_body(("heading",), ("speed_x", "speed_y", "spin"), _ROTORS), _ROTORS),
    "Ant-v5": (_free(_ANT) + _by_body("contact", 6, 1), _ANT_MOTORS),
    "Ant-v4": (_free(_ANT), _ANT_MOTORS),
    "Ant-v3": (_free(_ANT) + _by_body("contact", 6, 0), _ANT_MOTORS),
    "HumanoidStandup-v5": _humanoid(1),
    "HumanoidStandup-v4": _humanoid(0),
    "Humanoid-v5": _humanoid(1),
    "Humanoid-v4": _humanoid(0),
    "InvertedPendulum-v5": (("x", "angle", "velocity", "spin"), ("force",)),
    "InvertedDoublePendulum-v5": ((*_POLES, "constraint"), ("force",)),
    "InvertedDoublePendulum-v4": (_POLES + _each("constraint", range(3)), ("force",)),
    "Reacher-v5": (_REACHER, ("joint_1", "joint_2")),
    "Reacher-v4": ((*_REACHER, "offset_z"), ("joint_1", "joint_2")),
    "Pusher-v5": (_body((), (), _ARM) + _sides(("x", "y", "z"), ("tip", "object", "goal")), _ARM),
}
