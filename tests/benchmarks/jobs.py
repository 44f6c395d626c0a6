"""The jobs of the table of commands: for each kind of work, a small input and a large one. Add a row with a `Job`."""

from dataclasses import dataclass, field

import numpy as np

from tests.benchmarks.cases import SEED

_CARTPOLE_RANGES = {"x": 2.3, "velocity": 2.9, "angle": 0.19, "spin": 2.9}
_LANDER_STATE = "0.1,0.9,-0.2,-0.3,0.1,0.05,up,up"
_RULE = '[[property]]\nname = "rule"\nwhen = "{}"\nalways = "{}"\nover = "{}"\n'


@dataclass(frozen=True)
class Job:
    """`sources` are the positional arguments of the Python function, and `options` its keywords."""

    name: str
    command: str
    sources: list
    options: dict = field(default_factory=dict)
    certificate: object = None  # where the command line saves it, for a later `check`

    def command_line(self):
        words = [self.command, *self.sources]
        for keyword, value in self.options.items():
            flag = keyword.replace("_", "-")
            words += [f"--{flag}" if value else f"--no-{flag}"] if isinstance(value, bool) else [f"--{flag}", value]
        return [str(word) for word in (*words, *(("-o", self.certificate) if self.certificate else ()))]


def jobs(shared, folder):
    """`shared` holds the policies and their domains. Logs, properties and certificates are written to `folder`."""

    def agent(name):
        return shared / "policies" / f"{name}.zip"

    def on(name, **options):
        return {"domain": shared / "cases" / "domains" / f"{name}.toml", **options}

    def rule(name, *parts):
        (path := folder / f"{name}.toml").write_text(_RULE.format(*parts))
        return path

    def log(rows, ranges=_CARTPOLE_RANGES):
        values = np.random.default_rng(SEED).uniform(-1, 1, (rows, len(ranges))) * list(ranges.values())
        path = folder / f"{len(ranges)}-by-{rows}.csv"
        np.savetxt(path, values, "%.5f", ",", header=",".join(ranges), comments="")
        return path

    car, pole, lander, taxi = map(agent, ("mountaincar-qrdqn", "cartpole-trpo", "lunarlander-trpo", "taxi-dqn-50"))
    other_pole, short, long = agent("cartpole-a2c"), log(1_000), log(300_000)
    in_car, in_lander = on("mountaincar", state="-0.5,0.01"), on("lunarlander-fine", state=_LANDER_STATE)
    in_taxi, small, large = {"domain": "Taxi-v4", "state": "2,2,1,3"}, folder / "small.json", folder / "large.json"
    leaning = rule("leaning", "angle >= 0.1 and spin >= 1 and abs(velocity) <= 0.5", "action == 'right'", "valid")
    tilted = rule("tilted", "angle > 0 and spin > 0", "action == 'right'", "valid")
    upright = rule("upright", "True", "abs(angle) <= 0.3", "reachable")
    errors, swings = "angle=0.01,spin=0.05", log(200, {"angle": 3, "spin": 7})
    exports, arch = shared / "cases" / "exports", shared / "arch"
    with_rates = {"domain": arch / "tora-tanh.toml", "spec": arch / "tora-tanh-spec.toml"}
    int8, recurrent = exports / "cartpole-int8.onnx", exports / "recurrent.zip"
    return [
        Job("small", "init", ["MountainCar-v0"]),
        Job("300,000 rows", "init", ["CartPole-v1"], {"states": long}),
        Job("small", "explain", [car], in_car, small),
        Job("a region of a grid", "explain", [agent("cartpole-qrdqn")], on("cartpole", state="0,0,0.1,1"), large),
        Job("8 fine factors", "explain", [lander], in_lander),
        Job("small", "check", [small], {"policy": car}),
        Job("a region of a grid", "check", [large], {"policy": agent("cartpole-qrdqn")}),
        Job("small", "why", [car], in_car),
        Job("8 fine factors", "why", [lander], in_lander | {"reach": 100}),
        Job("small", "attribute", [car], in_car),
        Job("8 fine factors", "attribute", [lander], in_lander),
        Job("small", "prove", [pole], on("cartpole", spec=leaning)),
        Job("a share of a fine grid", "prove", [pole], on("cartpole-fine", spec=tilted, gap=0.01)),
        Job("a plant for all time", "prove", [agent("pendulum-tqc")], on("pendulum-plant", spec=upright)),
        Job("a plant with rates", "prove", [arch / "tora-tanh.onnx"], with_rates),
        Job("an int8 graph", "prove", [int8], on("cartpole-fine", spec=leaning)),
        Job("small", "tube", [taxi], in_taxi | {"steps": 3}),
        Job("a whole trip", "tube", [agent("taxi-dqn-100")], in_taxi),
        Job("small", "audit", [car], on("mountaincar")),
        Job("300,000 rows", "audit", [pole], on("cartpole", states=long)),
        Job("1,000 rows under errors", "audit", [pole], on("cartpole", states=short, tolerance=errors)),
        Job("a deviation", "audit", [agent("pendulum-ddpg")], on("pendulum", states=swings, tolerance=errors)),
        Job("with memory", "audit", [recurrent], on("cartpole", states=exports / "recurrent.csv", tolerance=errors)),
        Job("small", "simulate", [pole], on("cartpole", env="CartPole-v1", episodes=2)),
        Job("50 episodes", "simulate", [pole], on("cartpole", env="CartPole-v1", episodes=50)),
        Job("small", "diff", [agent("mountaincar-dqn"), car], on("mountaincar")),
        Job("over reals", "diff", [exports / "cartpole.onnx", int8], on("cartpole", over="reals", max_deviation=30)),
        Job("300,000 rows", "diff", [other_pole, pole], on("cartpole", states=long)),
    ]
